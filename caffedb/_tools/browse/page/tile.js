// One record in the grid.

import * as address from "./address.js";
import { fill, make, number } from "./dom.js";
import { database, labelText, link } from "./server.js";

const LINE = 18;
const MOST_COLUMNS = 3;

export const size = () => Math.min(Math.max(Number(address.get("size")) || database.size, 64), 480);
const isWide = () => database.hasPictureBeside && !address.get("plain");
const hasPairs = () => address.get("mode") === "duplicates";

// The column that sorts the grid is always among them.
function shownColumns() {
  const numbers = [...database.columns.keys()];
  const sorted = database.columns.findIndex(({ name }) => name === address.get("sort"));
  return sorted < MOST_COLUMNS
    ? numbers.slice(0, MOST_COLUMNS)
    : [...numbers.slice(0, MOST_COLUMNS - 1), sorted];
}

export function dimensions() {
  const lines =
    1 + (database.hasLabels || database.hasTargets) + shownColumns().length + hasPairs();
  return { width: size() * (isWide() ? 2 : 1), height: size() + 6 + LINE * lines };
}

export const markText = (mark) => (mark === "drop" ? "drop" : `→ ${labelText(mark)}`);

export function makeTile() {
  const button = (action, text) => {
    const element = make("button", { tabIndex: -1 }, text);
    element.dataset.action = action;
    return element;
  };
  const tile = make(
    "figure.tile",
    {},
    make(
      "div.frame",
      {},
      make("img", { alt: "", draggable: false }),
      make("span.fault"),
      make("span.mark"),
      make(
        "span.actions",
        {},
        button("drop", "Drop"),
        database.hasLabels && button("relabel", "Relabel"),
      ),
    ),
    make("figcaption"),
  );
  // A record may prove damaged only when it is decoded.
  tile.querySelector("img").onerror = async ({ target: { src } }) => {
    const response = await fetch(src).catch(() => null);
    const cause = response?.status === 422 && (await response.text());
    if (cause && tile.querySelector("img").src === src) showFault(tile, cause);
  };
  return tile;
}

function showFault(tile, cause) {
  tile.classList.toggle("damaged", Boolean(cause));
  Object.assign(tile.querySelector(".fault"), {
    textContent: cause ? "Damaged" : "",
    title: cause ?? "",
  });
}

export function showRecord(tile, record, index) {
  const image = tile.querySelector("img");
  const side = Math.round(size() * Math.min(devicePixelRatio, 2));
  const source = link("picture", { position: record.position, side, ...address.display() });
  if (record.error || image.getAttribute("src") !== source) {
    showFault(tile, record.error);
    if (!record.error) image.src = source;
  }
  tile.dataset.position = record.position;
  tile.classList.toggle("dropped", record.mark === "drop");
  tile.classList.toggle("relabelled", typeof record.mark === "number");
  fill(tile.querySelector(".mark"), record.mark !== null && markText(record.mark));
  fill(tile.querySelector("[data-action=drop]"), record.mark === "drop" ? "Keep" : "Drop");
  const line = (kind, text) => make(`div.${kind}`, { title: text }, make("bdi", {}, text));
  const label = [record.label != null && labelText(record.label), record.target].filter(Boolean);
  const column = (at) => {
    const [name, value] = [database.columns[at].name, record.columns[at]];
    return make(
      "div.column",
      { title: `${name}: ${value}` },
      make("span", {}, name),
      make("b", {}, value),
    );
  };
  fill(
    tile.querySelector("figcaption"),
    label.length > 0 && line("label", label.join("; ")),
    line("name", record.name),
    shownColumns().map(column),
    "similarity" in record &&
      line(record.disagrees ? "disagrees" : "twin", pairText(record, index)),
  );
  tile.querySelector(".frame").title = `Position ${number(record.position)}`;
}

function pairText({ similarity, disagrees }, index) {
  if (index % 2 === 0) return disagrees ? "labels differ" : "";
  return similarity === 1 ? "exact copy" : `${(100 * similarity).toFixed(1)}% alike`;
}
