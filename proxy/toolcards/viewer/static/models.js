// The chat box's model and key.

import { $, el, fill } from "./dom.js";
import { failure } from "./errors.js";

const RETRY_MS = 3000;
const { listed, typed, key } = $("#chat").elements;
let ids = [];
let retry = null;
let asked = 0;

export const authorization = () =>
  key.value.trim() ? { authorization: `Bearer ${key.value.trim()}` } : {};

export const askForKey = () => ($("#key-row").hidden = false);

export const model = () => (listed.hidden ? typed : listed).value;

/** A conversation's model is offered even if the upstream does not list it. */
export function chooseModel(name) {
  typed.value = name;
  const offered = [...new Set([...ids, name])].filter(Boolean);
  fill(
    listed,
    offered.map((id) => el("option", { value: id, selected: id === name }, id)),
  );
  listed.hidden = !ids.length;
  typed.hidden = !listed.hidden;
}

function whyNone(error) {
  if (error?.status === 401) return "The models cannot be listed without a valid API key.";
  if (!error || error.status === 404) return "The upstream lists no models. Type a model's name.";
  return `The models cannot be listed: ${error.message}`;
}

/** It asks again for as long as the upstream or the proxy is down. */
export async function listModels() {
  clearTimeout(retry);
  const mine = ++asked;
  let [found, error] = [[], null];
  try {
    const response = await fetch("v1/models", { headers: authorization() });
    if (!response.ok) throw await failure(response);
    found = (await response.json()).data.map(({ id }) => id);
  } catch (thrown) {
    error = thrown;
  }
  if (mine !== asked) return;
  const chosen = model();
  ids = found;
  chooseModel(chosen);
  const note = $("#models-note");
  const words = ids.length ? "" : whyNone(error);
  if (note.textContent !== words) Object.assign(note, { textContent: words, hidden: !words });
  if (error?.status === 401) askForKey();
  if (error && !(error.status < 500) && !document.hidden) retry = setTimeout(listModels, RETRY_MS);
}

key.onchange = listModels;
$("#use-key").onclick = () => {
  $("#key-row").hidden = !$("#key-row").hidden;
  key.focus();
};
document.addEventListener("visibilitychange", () => document.hidden || listModels());
listModels();
