// The view, which lives in the address, so that a reload, a link and the back button all keep it.

const DISPLAY = /^(plain|(bands|low|high)[01])$/;
const FILTER = /^(label|shows|search|(min|max|is|wrong):.*)$/s;
const ORDER = /^(mode|near|shuffle|sort|down)$/;

const listeners = [];
let parameters = new URLSearchParams(location.hash.slice(1));

const matching = (pattern) =>
  Object.fromEntries([...parameters].filter(([name]) => pattern.test(name)));

export const get = (name) => parameters.get(name);
export const filters = () => matching(FILTER);
export const display = () => matching(DISPLAY);
// What decides the records and their order.
export const query = () => ({ ...filters(), ...matching(ORDER) });
export const without = (given) =>
  Object.fromEntries(Object.keys(given).map((name) => [name, null]));

function write(changes, method) {
  for (const [name, value] of Object.entries(changes)) {
    if (value == null || value === false || value === "") parameters.delete(name);
    else parameters.set(name, value === true ? 1 : value);
  }
  history[method](null, "", `#${parameters}`);
}

const announce = () => listeners.forEach((listener) => listener());

// Another view, which starts at its top, and which the back button leaves.
export function go(changes) {
  write({ at: null, ...changes }, "pushState");
  announce();
}

export function adjust(changes) {
  write(changes, "replaceState");
  announce();
}

// For what the page already shows.
export const note = (changes) => write(changes, "replaceState");

export function follow(listener) {
  listeners.push(listener);
  listener();
}

// "hashchange" comes later, and a timer could meanwhile write the old view over the new address.
addEventListener("popstate", () => {
  parameters = new URLSearchParams(location.hash.slice(1));
  announce();
});
