// Asking the server. Addresses are relative, so that they keep the token.

const POLL_MS = 250;

export function link(name, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  return `${name}?${new URLSearchParams(given)}`;
}

async function answerOf(...request) {
  const response = await fetch(...request).catch(() => {
    throw new Error("The server has stopped. Start it again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const ask = (name, parameters) => answerOf(link(name, parameters));

export const tell = (name, parameters = {}) =>
  answerOf(name, { method: "POST", body: new URLSearchParams(parameters) });

// Asks until the answer is whole. `meanwhile` gets the others, and returns false to give up.
export async function askUntilDone(name, parameters, meanwhile = () => {}) {
  for (;;) {
    const answer = await ask(name, parameters);
    if (!answer.pending) return answer;
    if (meanwhile(answer) === false) return null;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

export const database = await ask("database");

const classNames = new Map(database.classes);
export const labelText = (label) => `${label} ${classNames.get(label) ?? ""}`.trim();
