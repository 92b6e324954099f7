// The side panel: the user's columns, the histograms that filter the grid, and the sizes.

import * as address from "./address.js";
import { byId, counted, definitions, fill, make, number, progress, swatch, table } from "./dom.js";
import { askUntilDone, database } from "./server.js";

const MOST_BARS = 200;
const FEW_BARS = 24;

const chosen = (parameter) => new Set(address.get(parameter)?.split(",").map(Number));

// A click shows one class. With Ctrl or Shift it adds one.
function choose(parameter, value, event) {
  const values = chosen(parameter);
  const wasChosen = values.delete(value);
  const adds = event.ctrlKey || event.metaKey || event.shiftKey;
  const isChosen = !wasChosen || (!adds && values.size > 0);
  address.go({ [parameter]: [...(adds ? values : []), ...(isChosen ? [value] : [])].join(",") });
}

function bar(parameter, value, title, count, most, colour) {
  const onclick = (event) => choose(parameter, value, event);
  const button = make(
    "button.bar",
    { title, onclick },
    make("span", {}, colour && swatch(colour), title),
    make("b", {}, number(count)),
  );
  Object.assign(button.dataset, { parameter, value });
  button.style.setProperty("--share", count / (most || 1));
  return button;
}

function showChosen() {
  for (const button of document.querySelectorAll(".bar")) {
    button.ariaPressed = chosen(button.dataset.parameter).has(Number(button.dataset.value));
  }
}

function histogram(title, parameter, { bars, count, colours }) {
  const most = bars.reduce((highest, own) => Math.max(highest, own[2]), 0);
  const titled = bars.map(([value, name, records]) => [value, `${value} ${name}`.trim(), records]);
  const list = make("div.bars");
  const show = (text) => {
    const found = titled.filter((own) => own[1].toLowerCase().includes(text.toLowerCase()));
    const more = (text ? found.length : count) - Math.min(found.length, MOST_BARS);
    fill(
      list,
      found.slice(0, MOST_BARS).map((own) => bar(parameter, ...own, most, colours?.[own[0]])),
      more > 0 && make("p.faint", {}, `and ${number(more)} more`),
    );
    showChosen();
  };
  show("");
  const oninput = ({ target }) => show(target.value);
  const finder = make("input", {
    type: "search",
    placeholder: "Find a class",
    ariaLabel: "Find a class",
    oninput,
  });
  return make("section", {}, make("h2", {}, title), count > FEW_BARS && finder, list);
}

function sizes({ heights, widths, shapes, shapeCount, bytes }) {
  const spread = (title, values) => [title, ...values.map(number)];
  return [
    make("h2", {}, "Sizes"),
    shapeCount > 1 &&
      table(
        ["", "least", "median", "greatest"],
        [spread("height", heights), spread("width", widths)],
      ),
    definitions([
      ...shapes.map(([shape, count]) => [shape, counted(count, "record")]),
      shapeCount > shapes.length && ["in all", counted(shapeCount, "shape")],
      ["on disk", bytes],
    ]),
  ];
}

function showSummary(summary) {
  fill(byId("counting"), summary.pending && progress(summary.pending));
  if (!summary.shapes) return;
  // What is already there stays, so that a click or a typed letter is not lost.
  if (!byId("sizes").hasChildNodes()) {
    const [damaged, count] = summary.damaged;
    fill(byId("sizes"), sizes(summary));
    fill(
      byId("classes"),
      summary.label && histogram("Labels", "label", summary.label),
      count > 0 && make("section", {}, bar("label", damaged, "Damaged", count, database.count)),
    );
  }
  if (summary.shows)
    byId("classes").append(histogram("Records with each class", "shows", summary.shows));
  showChosen();
}

// An element whose value is a parameter of the address.
function bound(selector, parameter, properties, ...children) {
  const element = make(selector, properties, ...children);
  const property = element.type === "checkbox" ? "checked" : "value";
  element.onchange = () => address.go({ [parameter]: element[property] });
  address.follow(() => (element[property] = address.get(parameter) ?? ""));
  return element;
}

function columnControls({ name, isText, choices, holdsClasses }) {
  const sorter = make("button.sorter", { title: `Sort by ${name}` });
  const direction = () => (address.get("sort") !== name ? "" : address.get("down") ? "down" : "up");
  // Numbers start with the greatest, since that is the worst loss.
  const order = isText ? ["", "up", "down"] : ["", "down", "up"];
  sorter.onclick = () => {
    const next = order[(order.indexOf(direction()) + 1) % order.length];
    address.go({ sort: next && name, down: next === "down", shuffle: null });
  };
  address.follow(() => {
    fill(sorter, make("span", {}, name), { "": "sort", up: "↑", down: "↓" }[direction()]);
    sorter.ariaPressed = direction() !== "";
    sorter.disabled = address.get("mode") === "duplicates";
  });
  const field = (test, placeholder, type) =>
    bound("input", `${test}:${name}`, {
      type,
      step: "any",
      placeholder,
      ariaLabel: `${name} ${placeholder}`,
    });
  const options = choices?.map((value) => make("option", { value }, value));
  let filter = [field("min", "from", "number"), field("max", "to", "number")];
  if (isText) {
    const any = make("option", { value: "" }, "any");
    filter = options
      ? bound("select", `is:${name}`, { ariaLabel: name }, any, options)
      : field("is", "is", "text");
  }
  return make(
    "div.control",
    {},
    sorter,
    make("div.row", {}, filter),
    holdsClasses &&
      make(
        "label",
        {},
        bound("input", `wrong:${name}`, { type: "checkbox" }),
        " differs from the label",
      ),
  );
}

if (database.columns.length) {
  fill(byId("columns"), make("h2", {}, "Columns"), database.columns.map(columnControls));
}
address.follow(showChosen);
askUntilDone("summary", {}, showSummary).then(showSummary, (error) =>
  fill(byId("counting"), make("p.failure", {}, error.message)),
);
