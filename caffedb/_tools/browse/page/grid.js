// The grid. Only the tiles in sight exist, and their records are fetched a page at a time.

import * as address from "./address.js";
import { byId, counted, fill, make, number, progress, showError } from "./dom.js";
import { askUntilDone, database } from "./server.js";
import { dimensions, makeTile, showRecord, size } from "./tile.js";

const PAGE = 100;
const MOST_PAGES = 200;
const MOST_SELECTED = 5000;
const GAP = 12;
const PAIR_GAP = 20;
const SETTLE_MS = 80;
// Browsers cut an element off at some millions of pixels. Past this, the scroll bar is to scale.
const TALLEST = 8_000_000;

const [grid, sheet] = [byId("grid"), byId("tiles")];
const tiles = new Map();
let view = null;
let layout = { columns: 1, rowHeight: 1, scale: 1 };
let [offset, ownScroll, settling] = [0, 0, 0];

// The tile that the keyboard acts on, and the other end of the selection. Both are null at first.
let [cursor, anchor] = [null, null];

function fetchPage(own, page) {
  if (!own.fetches.has(page)) {
    const { fetches } = own;
    const meanwhile = ({ pending }) => own === view && void fill(byId("notice"), progress(pending));
    const fetched = askUntilDone(
      "records",
      { ...own.query, start: page * PAGE, count: PAGE },
      meanwhile,
    );
    const keep = (answer) => {
      if (!answer || fetches !== own.fetches) return;
      Object.assign(own, { total: answer.total, disagree: answer.disagree });
      own.pages.set(page, answer.records);
    };
    const forget = (error) => {
      fetches.delete(page);
      throw error;
    };
    fetches.set(page, fetched.then(keep, forget));
  }
  return own.fetches.get(page);
}

const known = (index) => view.pages.get(Math.floor(index / PAGE))?.[index % PAGE];
const range = (start, stop) =>
  Array.from({ length: Math.max(stop - start, 0) }, (_, at) => start + at);
const pagesOf = (start, stop) => range(Math.floor(start / PAGE), Math.ceil(stop / PAGE));

async function recordsIn(start, stop) {
  const own = view;
  await Promise.all(pagesOf(start, stop).map((page) => fetchPage(own, page)));
  return own === view ? range(start, stop).map(known).filter(Boolean) : [];
}

function measure() {
  const { width, height } = dimensions();
  const step = view.query.mode === "duplicates" ? 2 : 1;
  const room = grid.clientWidth - GAP;
  const groupWidth = step * (width + GAP) + (step - 1) * PAIR_GAP;
  const groups = Math.max(Math.floor(room / groupWidth), 1);
  const [columns, rowHeight] = [groups * step, height + GAP];
  const whole = Math.ceil(view.total / columns) * rowHeight + GAP;
  const end = Math.max(whole - grid.clientHeight, 0);
  const scale = whole > TALLEST ? end / (TALLEST - grid.clientHeight) : 1;
  const pitch = Math.max(room / groups, groupWidth);
  const inset = GAP + (pitch - groupWidth + (step - 1) * (PAIR_GAP + GAP / 2)) / 2;
  const left = (column) =>
    inset + Math.floor(column / step) * pitch + (column % step) * (width + GAP / 2);
  layout = { columns, rowHeight, end, scale, left };
  sheet.style.height = `${Math.min(whole, TALLEST)}px`;
  sheet.style.setProperty("--width", `${width}px`);
  sheet.style.setProperty("--side", `${size()}px`);
}

const firstInSight = () => Math.round(offset / layout.rowHeight) * layout.columns;

function inSight() {
  const { columns, rowHeight } = layout;
  const start = Math.max(Math.floor(offset / rowHeight) - 1, 0) * columns;
  const stop = (Math.ceil((offset + grid.clientHeight) / rowHeight) + 1) * columns;
  return [start, Math.min(stop, view.total)];
}

function scrollTo(wanted) {
  offset = Math.min(Math.max(wanted, 0), layout.end);
  grid.scrollTop = offset / layout.scale;
  ownScroll = grid.scrollTop;
  draw();
}

function draw() {
  const [start, stop] = inSight();
  for (const [index, { tile }] of tiles) {
    if (index >= start && index < stop && known(index)) continue;
    tile.querySelector("img").removeAttribute("src"); // That cancels its request.
    tile.remove();
    tiles.delete(index);
  }
  const look = JSON.stringify([size(), address.display()]);
  for (const index of range(start, stop).filter(known)) {
    if (!tiles.has(index)) tiles.set(index, { tile: makeTile() });
    const [shown, record] = [tiles.get(index), known(index)];
    const { tile } = shown;
    if (shown.record !== record || shown.look !== look) showRecord(tile, record, index);
    Object.assign(shown, { record, look });
    const top = ownScroll - offset + GAP + Math.floor(index / layout.columns) * layout.rowHeight;
    Object.assign(tile.style, {
      top: `${top}px`,
      left: `${layout.left(index % layout.columns)}px`,
    });
    tile.dataset.index = index;
    tile.classList.toggle("selected", isSelected(index));
    if (!tile.isConnected) sheet.append(tile);
  }
  // While the scroll bar is dragged, the pages that fly past are not fetched.
  clearTimeout(settling);
  settling = setTimeout(() => settle().catch(showError), SETTLE_MS);
}

async function settle() {
  if (view.total === null) return;
  view.noted = firstInSight();
  address.note({ at: view.noted || null });
  const own = view;
  if (own.pages.size > MOST_PAGES) Object.assign(own, { pages: new Map(), fetches: new Map() });
  const missing = pagesOf(...inSight()).filter((page) => !own.fetches.has(page));
  await Promise.all(missing.map((page) => fetchPage(own, page)));
  if (missing.length && own === view) draw();
}

function describe() {
  const { total, disagree, query } = view;
  const isFiltered = Object.keys(address.filters()).length > 0;
  let text = total < database.count ? `${number(total)} of ` : "";
  text += counted(database.count, "record");
  let empty = "No record matches.";
  if (query.mode === "duplicates") {
    text = `${counted(total / 2, "pair")}; the labels differ in ${number(disagree)}`;
    if (!isFiltered)
      empty = query.near
        ? "There are no copies."
        : "There are no exact copies. Near ones were not looked for.";
  } else if (query.mode === "marked" && !isFiltered) {
    empty = "None of these records is marked. Point at one, and choose Drop or Relabel.";
  }
  fill(byId("total"), text);
  fill(byId("notice"), total === 0 && make("p", {}, empty));
}

// Shows the view from this index on, once its records have come.
async function load(index) {
  const own = view;
  try {
    await fetchPage(own, Math.floor(index / PAGE));
    if (own !== view || own.total === null) return;
    describe();
    arrange(index);
    await settle();
  } catch (error) {
    if (own === view) fill(byId("notice"), make("p.failure", {}, error.message));
  }
}

// Lays the tiles out anew, with this index in the first row. A grid that has it there stays still.
function arrange(index) {
  const [before, isThere] = [layout, index === firstInSight() && tiles.size > 0];
  measure();
  const isSame = layout.columns === before.columns && layout.rowHeight === before.rowHeight;
  scrollTo(isThere && isSame ? offset : Math.floor(index / layout.columns) * layout.rowHeight);
}

// Fetches the records again, as their marks have changed. The old ones stay until then.
export async function refresh() {
  const own = view;
  own.fetches = new Map();
  const pages = pagesOf(...inSight());
  await Promise.all((pages.length ? pages : [0]).map((page) => fetchPage(own, page)));
  if (own !== view || own.total === null) return;
  own.pages = new Map([...own.pages].filter(([page]) => own.fetches.has(page)));
  if (cursor >= own.total) cursor = own.total ? own.total - 1 : null;
  if (own.query.mode === "marked") anchor = cursor;
  describe();
  measure();
  scrollTo(offset);
}

function selection() {
  return cursor === null ? [0, 0] : [Math.min(cursor, anchor), Math.max(cursor, anchor) + 1];
}

export async function selected() {
  const [start, stop] = selection();
  if (stop - start > MOST_SELECTED) {
    throw new Error(`Select at most ${counted(MOST_SELECTED, "record")} at a time.`);
  }
  const records = await recordsIn(start, stop);
  return records.filter((_, at) => isSelected(start + at));
}

export const current = async () =>
  cursor === null ? null : (await recordsIn(cursor, cursor + 1))[0];

// Among pairs, a selection keeps to the side on which it started, so that one of each is left.
export function isSelected(index) {
  const [start, stop] = selection();
  const isOnItsSide = view.query.mode !== "duplicates" || (index - anchor) % 2 === 0;
  return index >= start && index < stop && isOnItsSide;
}

// Scrolls to a selection that is out of sight, and returns whether there was no need to.
export function isInSight() {
  const top = Math.floor(cursor / layout.columns) * layout.rowHeight - offset;
  if (cursor === null || (top > -size() && top < grid.clientHeight)) return true;
  select(cursor, true);
  return false;
}

export function select(index, extend = false) {
  if (!view.total) return;
  cursor = Math.min(Math.max(index, 0), view.total - 1);
  if (!extend || anchor === null) anchor = cursor;
  const top = Math.floor(cursor / layout.columns) * layout.rowHeight;
  scrollTo(Math.min(Math.max(offset, top + layout.rowHeight + GAP - grid.clientHeight), top));
}

// Moves the cursor as this key says. It returns false for any other key.
export function move(key, extend) {
  const page = Math.max(Math.floor(grid.clientHeight / layout.rowHeight), 1) * layout.columns;
  const steps = {
    ArrowLeft: -1,
    ArrowRight: 1,
    ArrowUp: -layout.columns,
    ArrowDown: layout.columns,
    PageUp: -page,
    PageDown: page,
    Home: -view.total,
    End: view.total,
  };
  if (!Object.hasOwn(steps, key)) return false;
  // The first arrow only shows the cursor, on a tile that is in sight.
  const isNew = !tiles.has(cursor) && known(firstInSight());
  const from = isNew ? firstInSight() : (cursor ?? 0);
  select(isNew && key.startsWith("Arrow") ? from : from + steps[key], extend);
  return true;
}

// Selects the record at this position, if the view has it.
export async function locate(position) {
  const own = view;
  await own.loaded;
  const answer = await askUntilDone("locate", { ...own.query, position }, () => own === view);
  if (own !== view || answer.index === null) return false;
  select(answer.index);
  return true;
}

function followAddress() {
  const [query, at] = [address.query(), Math.max(parseInt(address.get("at")) || 0, 0)];
  if (view && JSON.stringify(query) === JSON.stringify(view.query)) {
    // The address learns of a scroll only once it has settled.
    if (view.total !== null) arrange(at === view.noted ? firstInSight() : at);
  } else {
    view = { query, total: null, noted: at, pages: new Map(), fetches: new Map() };
    [cursor, anchor] = [null, null];
    tiles.clear();
    fill(sheet).style.height = 0;
    fill(byId("total"));
    view.loaded = load(at);
  }
}

grid.addEventListener("scroll", () => {
  if (view.total === null || grid.scrollTop === ownScroll) return;
  ownScroll = grid.scrollTop;
  offset = ownScroll * layout.scale;
  draw();
});

// Where the scroll bar is to scale, the wheel would skip records.
grid.addEventListener(
  "wheel",
  (event) => {
    if (layout.scale === 1 || event.ctrlKey) return;
    event.preventDefault();
    scrollTo(offset + event.deltaY * (event.deltaMode ? 32 : 1));
  },
  { passive: false },
);

new ResizeObserver(() => view.total !== null && arrange(firstInSight())).observe(grid);
address.follow(followAddress);
