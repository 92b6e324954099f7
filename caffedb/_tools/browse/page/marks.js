// Marking records, and the files and the command that apply the marks.

import * as address from "./address.js";
import { byId, counted, fill, make, number, showError } from "./dom.js";
import * as grid from "./grid.js";
import * as large from "./record.js";
import { ask, database, labelText, link, tell } from "./server.js";

const MOST_CHOICES = 200;

// Nothing is marked unseen: a key first brings the selection back into sight.
async function chosenRecords() {
  if (large.opened()) return [large.opened()];
  return grid.isInSight() ? grid.selected() : [];
}

function showCounts({ dropped, relabelled, undoable }) {
  fill(byId("mark-count"), dropped + relabelled > 0 && number(dropped + relabelled));
  byId("undo").disabled = !undoable;
  return showCorrections(dropped, relabelled);
}

async function showCorrections(dropped, relabelled) {
  const isShown = () => address.get("mode") === "marked" && dropped + relabelled > 0;
  const { databases, skipsBad } = isShown() ? await ask("corrections") : { databases: [] };
  const applying = ({ number: own, files, command }) => {
    const code = make("code", {}, command);
    const onclick = async ({ target }) => {
      getSelection().selectAllChildren(code);
      await navigator.clipboard.writeText(command);
      fill(target, "Copied");
    };
    const download = (name) =>
      make("a", { href: link("download", { number: own, name }), download: name }, name);
    return [
      make("div.command", {}, code, make("button", { onclick }, "Copy")),
      make(
        "p.faint.files",
        {},
        "It reads files on the database's machine. Download:",
        files.map(download),
      ),
    ];
  };
  const summary = `${counted(dropped, "record")} to drop and ${number(relabelled)} to relabel.`;
  const also = skipsBad ? ", and leaves out the damaged records too" : "";
  fill(
    byId("corrections"),
    make("p", {}, `${summary} This makes a corrected copy${also}:`),
    databases.map(applying),
  );
  byId("corrections").hidden = !isShown();
}

async function changed(counts) {
  await Promise.all([showCounts(counts), grid.refresh()]);
  await large.refresh();
}

async function set(records, mark) {
  if (!records.length) return;
  const positions = records.map(({ position }) => position).join(",");
  await changed(await tell("mark", mark === null ? { positions } : { positions, mark }));
}

export async function drop() {
  const records = await chosenRecords();
  await set(records, records.every(({ mark }) => mark === "drop") ? null : "drop");
}

export async function undo() {
  const { position, ...counts } = await tell("undo");
  await changed(counts);
  if (position !== null && !large.opened()) await grid.locate(position);
}

// Those that are the text come first, and then those that start with it.
function labelsLike(typed) {
  const text = typed.trim().toLowerCase();
  if (!database.classes.length) return /^-?\d+$/.test(text) ? [Number(text)] : [];
  const rank = ([label, name]) => {
    const own = name.toLowerCase();
    return [own === text, String(label) === text, own.startsWith(text), own.includes(text)].indexOf(
      true,
    );
  };
  const found = database.classes.filter((own) => rank(own) >= 0);
  return found.sort((a, b) => rank(a) - rank(b)).map(([label]) => label);
}

// Opens at once, so that the next letter is typed into it. It gives a label, or null.
export function chooseLabel() {
  const [dialog, input, list] = [byId("chooser"), byId("choice"), byId("choices")];
  let [labels, at] = [[], 0];
  return new Promise((resolve) => {
    const take = (label) => {
      resolve(label);
      dialog.close();
    };
    const show = () => {
      const choice = (label, place) =>
        make(
          "button",
          { tabIndex: -1, ariaPressed: place === at, onclick: () => take(label) },
          labelText(label),
        );
      const none = input.value && !labels.length && make("p.faint", {}, "No class is called so.");
      fill(list, labels.map(choice), none).children[at]?.scrollIntoView({ block: "nearest" });
    };
    input.oninput = () => {
      [labels, at] = [labelsLike(input.value).slice(0, MOST_CHOICES), input.value ? 0 : -1];
      show();
    };
    input.onkeydown = (event) => {
      const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (!step && event.key !== "Enter") return;
      event.preventDefault();
      event.stopPropagation();
      if (step) at = Math.min(Math.max(at + step, 0), labels.length - 1);
      else if (at in labels) take(labels[at]);
      show();
    };
    dialog.onclose = () => dialog.open || resolve(null);
    dialog.onpointerdown = ({ target, offsetX, offsetY }) => {
      const isOutside =
        offsetX < 0 || offsetY < 0 || offsetX > dialog.clientWidth || offsetY > dialog.clientHeight;
      if (target === dialog && isOutside) dialog.close();
    };
    dialog.oncancel = () => resolve(null);
    input.value = "";
    input.placeholder = database.classes.length ? "Type a class" : "Type a number";
    input.oninput();
    dialog.showModal();
  });
}

export async function relabel(choice) {
  const records = await chosenRecords();
  if (!records.length) return byId("chooser").close();
  fill(
    byId("chooser-title"),
    `New label for ${records.length > 1 ? counted(records.length, "record") : records[0].name}`,
  );
  const label = await choice;
  if (label !== null) await set(records, label);
}

address.follow(() => ask("marks").then(showCounts).catch(showError));
