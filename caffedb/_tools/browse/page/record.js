// One record, opened large.

import * as address from "./address.js";
import { byId, definitions, fill, make, number, showError, swatch, table } from "./dom.js";
import * as grid from "./grid.js";
import { ask, database, labelText, link } from "./server.js";
import { markText } from "./tile.js";

const dialog = byId("record");
let record = null;

export const opened = () => (dialog.open ? record : null);

function picture(half, count) {
  const room = byId("pictures");
  const [, height, width] = record.halves[half].shape.split("x").map(Number);
  const scale = Math.min(
    (room.clientWidth - 24) / count / width,
    (room.clientHeight - 56) / height,
  );
  const longer = Math.max(height, width) * scale;
  // Numbers that are written out are drawn at the size at which they are read.
  const side = record.halves[half].bands
    ? Math.min(Math.max(longer * devicePixelRatio, 16), 4096)
    : 400;
  const { position } = record;
  const src = link("picture", { position, half, side: Math.round(side), ...address.display() });
  const [image, readout] = [make("img", { src, alt: record.name }), make("figcaption.readout")];
  if (!record.halves[half].bands) return make("figure", {}, image);
  image.style.width = `${width * scale}px`;
  fill(readout, "Point at a pixel to see its values.");
  // One request at a time, and then one for wherever the pointer has got to.
  let [wanted, isAsking] = [null, false];
  image.onpointermove = async ({ offsetX, offsetY }) => {
    wanted = { position, half, x: offsetX / image.clientWidth, y: offsetY / image.clientHeight };
    if (isAsking) return;
    isAsking = true;
    for (let asked; asked !== wanted;) {
      const { x, y, values } = await ask("pixel", (asked = wanted));
      fill(readout, `x ${x}, y ${y}: ${values.join(", ")}`);
    }
    isAsking = false;
  };
  return make("figure", {}, image, readout);
}

function bandChoice(half, { bands, shown }) {
  const parameter = `bands${half}`;
  const chosen = address.get(parameter)?.split(" ").map(Number) ?? shown;
  const set = (numbers) => address.adjust({ [parameter]: numbers.join(" ") });
  const selector = (ariaLabel, options, selectedIndex, change) => {
    const element = make(
      "select",
      { ariaLabel },
      options.map((text) => make("option", {}, text)),
    );
    return Object.assign(element, { selectedIndex, onchange: () => change(element.selectedIndex) });
  };
  const colours = shown.length === 3 ? shown : [0, 1, bands.length > 2 ? 2 : 1];
  const titles = chosen.length === 3 ? ["Red", "Green", "Blue"] : ["Gray"];
  const names = bands.map(([name]) => name);
  return [
    selector(
      "Bands",
      ["One band, in gray", "Three bands, in colour"],
      Number(chosen.length === 3),
      (at) => set(at ? colours : chosen.slice(0, 1)),
    ),
    make(
      "div.row",
      {},
      titles.map((title, at) =>
        selector(title, names, chosen[at], (band) => set(chosen.with(at, band))),
      ),
    ),
  ];
}

function rangeChoice(half, { range }) {
  const field = (end, title, placeholder) => {
    const parameter = `${end}${half}`;
    const onchange = ({ target }) => address.adjust({ [parameter]: target.value });
    const value = address.get(parameter) ?? "";
    return make(
      "label",
      {},
      title,
      make("input", { type: "number", step: "any", placeholder, value, onchange }),
    );
  };
  return make(
    "div.row",
    {},
    field("low", "Black at", range[0]),
    field("high", "White at", range[1]),
  );
}

function halfFacts(described, half) {
  const { shape, storage, bands, shown } = described;
  return make(
    "section",
    {},
    make("h2", {}, half ? "Target" : "Image"),
    definitions([
      ["shape", shape],
      ["storage", storage],
    ]),
    bands && make("div.scrolls", {}, table(["", "least", "mean", "greatest"], bands)),
    shown && bands.length > 1 && bandChoice(half, described),
    shown && rangeChoice(half, described),
  );
}

function overlays() {
  const onchange = ({ target }) => address.adjust({ plain: !target.checked });
  const entry = ([value, name, colour]) => make("li", {}, swatch(colour), `${value} ${name}`);
  const toggle = make("input", { type: "checkbox", checked: !address.get("plain"), onchange });
  return make(
    "section",
    {},
    database.hasOverlays && make("label", {}, toggle, " Draw the targets"),
    make("ul.legend", {}, record.legend.map(entry)),
  );
}

function show() {
  const { halves = [], legend = [], values = [], mark } = record;
  const failure = record.error && make("p.failure", {}, record.error);
  fill(byId("pictures"), failure || halves.map((_, half) => picture(half, halves.length)));
  fill(byId("drop"), mark === "drop" ? "Keep" : "Drop");
  // The controls are made anew, and the one in use keeps the keyboard.
  const controls = () => [...byId("facts").querySelectorAll("input, select")];
  const focused = controls().indexOf(document.activeElement);
  fill(
    byId("facts"),
    make("h1", {}, record.name),
    definitions([
      ["key", record.key],
      ["position", number(record.position)],
      record.label != null && ["label", labelText(record.label)],
      values.length === 0 && ["target", record.target],
      mark !== null && ["mark", markText(mark)],
      ...database.columns.map(({ name }, at) => [name, record.columns[at]]),
    ]),
    legend.length > 0 && overlays(),
    halves.map(halfFacts),
    values.length > 0 && make("section", {}, make("h2", {}, "Values"), definitions(values)),
  );
  controls()[focused]?.focus();
}

export async function refresh() {
  const position = address.get("open");
  if (position === null) return dialog.close();
  const answer = await ask("record", { position });
  if (address.get("open") !== position) return;
  record = answer;
  if (!dialog.open) dialog.showModal();
  show();
  if ((await grid.current())?.position !== record.position) await grid.locate(position);
}

export async function step(key) {
  // A record that was kept has left the marked ones, and the next has taken its place.
  const hasLeft = (await grid.current())?.position !== record.position;
  if (!(hasLeft && key === "ArrowRight")) grid.move(key, false);
  const next = await grid.current();
  if (next) address.note({ open: next.position });
  await refresh();
}

function close() {
  address.note({ open: null });
  dialog.close();
  byId("grid").focus();
}

byId("relabel").hidden = !database.hasLabels;
byId("close").onclick = dialog.oncancel = close;
dialog.onpointerdown = ({ target }) => target === dialog && close();
addEventListener("resize", () => opened() && show());
address.follow(() => refresh().catch(showError));
