// Making elements. Strings only ever become text nodes, so keys and names stay text.

export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en-US");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// `selector` is a tag with any classes, as in "span.name".
export function make(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, ...children);
}

// Children that are false or missing are left out.
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

export function definitions(rows) {
  const given = rows.filter((row) => row && row[1] !== "" && row[1] != null);
  const pair = ([term, value]) => [make("dt", { title: term }, term), make("dd", {}, value)];
  return make("dl", {}, given.map(pair));
}

export function table(headings, rows) {
  const row = (tag, cells) =>
    make(
      "tr",
      {},
      cells.map((cell) => make(tag, {}, cell)),
    );
  return make(
    "table",
    {},
    row("th", headings),
    rows.map((cells) => row("td", cells)),
  );
}

export function swatch(colour) {
  const element = make("i.swatch");
  element.style.background = colour;
  return element;
}

export function progress({ title, share }) {
  // The last step of a search reads no records, so its length is unknown.
  const bar = make("progress", share < 1 ? { value: share } : {});
  return make("label.progress", {}, title, bar);
}

export function showError(error) {
  const box = fill(byId("error"), error.message);
  box.hidePopover();
  box.showPopover();
}
