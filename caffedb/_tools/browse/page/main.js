// The header, the mouse and the keyboard.

import * as address from "./address.js";
import { byId, fill, number, showError } from "./dom.js";
import * as grid from "./grid.js";
import * as marks from "./marks.js";
import "./panel.js";
import * as large from "./record.js";
import { database } from "./server.js";
import { size } from "./tile.js";

const TYPING_MS = 250;

// Each action waits for the one before it, so that quick keys act on the records they were meant for.
let queue = Promise.resolve();
const inTurn = (action) => (queue = queue.then(action).catch(showError));

const actions = {
  drop: () => inTurn(marks.drop),
  undo: () => inTurn(marks.undo),
  relabel() {
    if (!database.hasLabels) return;
    const choice = marks.chooseLabel();
    inTurn(() => marks.relabel(choice));
  },
  open: () =>
    inTurn(async () => {
      const record = await grid.current();
      if (!record) return;
      address.note({ open: record.position });
      await large.refresh();
    }),
  search: () => byId("search").select(),
  jump: () => byId("jump").select(),
};
const SHORTCUTS = { d: "drop", delete: "drop", r: "relabel", u: "undo", "/": "search", g: "jump" };
const MOVES = /^(Arrow\w+|Page(Up|Down)|Home|End)$/;

async function jump(text) {
  const digits = text.replace(/[,\s]/g, "");
  if (!/^\d+$/.test(digits) || Number(digits) >= database.count) {
    throw new Error(`A position is a number from 0 to ${number(database.count - 1)}.`);
  }
  if (!(await grid.locate(digits))) {
    address.go({ ...address.without(address.filters()), mode: null });
    await grid.locate(digits);
  }
}

addEventListener("keydown", (event) => {
  const { key, target, shiftKey } = event;
  const isTyping = target.matches("select, input:not([type=checkbox])");
  if (isTyping && ["Escape", "Enter"].includes(key) && !target.matches("select, dialog *"))
    byId("grid").focus();
  if (isTyping || event.altKey || byId("chooser").open) return;
  let action = actions[SHORTCUTS[key.toLowerCase()]];
  if (event.ctrlKey || event.metaKey) action = key === "z" && actions.undo;
  else if (key === "Enter" && !target.matches("button, a, dialog *")) action = actions.open;
  else if (MOVES.test(key)) {
    action = () => inTurn(() => (large.opened() ? large.step(key) : grid.move(key, shiftKey)));
    if (!target.closest("dialog")) byId("grid").focus();
  }
  if (!action) return;
  event.preventDefault();
  action();
});

addEventListener("keydown", () => byId("error").hidePopover(), { capture: true });

byId("tiles").onclick = ({ target, shiftKey }) => {
  const tile = target.closest(".tile");
  if (!tile) return;
  const [index, action] = [Number(tile.dataset.index), target.dataset.action];
  byId("grid").focus();
  // A button on one of several selected tiles acts on them all.
  inTurn(() => (action && grid.isSelected(index)) || grid.select(index, shiftKey));
  if (action) actions[action]();
  else if (!shiftKey && target.closest(".frame")) actions.open();
};

for (const name of ["drop", "relabel", "undo"]) byId(name).onclick = actions[name];
byId("previous").onclick = () => inTurn(() => large.step("ArrowLeft"));
byId("next").onclick = () => inTurn(() => large.step("ArrowRight"));

const tabs = document.querySelectorAll("nav button");
// Each tab keeps its own filters, order and place.
const lastViews = new Map();
for (const tab of tabs) {
  tab.onclick = () => {
    const [mode, view] = [tab.dataset.mode, { ...address.query(), at: address.get("at") }];
    lastViews.set(address.get("mode") ?? "", view);
    address.go({ ...address.without(view), mode, ...lastViews.get(mode) });
  };
}

let typing = null;
byId("search").oninput = ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    typing = null;
    address.go({ search: target.value });
  }, TYPING_MS);
};
byId("jump").onkeydown = ({ key, target }) => {
  if (key === "Enter") inTurn(() => jump(target.value));
};
byId("shuffle").onclick = () => {
  const seed = address.get("shuffle") ? null : 1 + Math.floor(Math.random() * 1e6);
  address.go({ shuffle: seed, sort: null, down: null });
};
byId("size").oninput = ({ target }) => address.adjust({ size: target.value });
byId("size").onpointerup = () => byId("grid").focus();
byId("near").onchange = ({ target }) => address.go({ near: target.checked });
byId("overlays").onchange = ({ target }) => address.adjust({ plain: !target.checked });
byId("reset").onclick = () => address.go(address.without(address.filters()));
byId("reset-display").onclick = () =>
  address.adjust({ ...address.without(address.display()), plain: address.get("plain") });

address.follow(() => {
  const mode = address.get("mode") ?? "";
  for (const tab of tabs) tab.ariaPressed = tab.dataset.mode === mode;
  if (typing === null) byId("search").value = address.get("search") ?? "";
  Object.assign(byId("shuffle"), {
    ariaPressed: address.get("shuffle") !== null,
    disabled: mode === "duplicates",
  });
  byId("size").value = size();
  byId("near").checked = address.get("near") !== null;
  byId("near-choice").hidden = mode !== "duplicates";
  byId("overlays").checked = !address.get("plain");
  byId("reset").hidden = Object.keys(address.filters()).length === 0;
  byId("reset-display").hidden = Object.keys(address.display()).every((name) => name === "plain");
});

byId("overlay-choice").hidden = !database.hasOverlays;
const shortName = database.name.split(/[\\/]/).filter(Boolean).at(-1);
fill(byId("name"), shortName).title = database.name;
document.title = `${shortName} - caffedb`;
byId("grid").focus();
