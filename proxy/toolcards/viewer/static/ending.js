// Why a reply ended, where that was not the usual way.

import { el } from "./dom.js";
import { unwrapped } from "./errors.js";
import { badge } from "./format.js";
import { icon } from "./icons.js";

export const SILENT_MS = 2000;
const CUT_SHORT = new Map([
  ["length", "The reply reached its limit of tokens, and is cut short."],
  ["content_filter", "The upstream's content filter stopped the reply."],
]);
const USUAL_ENDS = [null, "stop", "tool_calls", "function_call"];

export function silence(ms, onlyKeepsAlive = false) {
  const seconds = Math.floor(ms / 1000);
  const long = seconds < 120 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `Waiting for the upstream, ${onlyKeepsAlive ? "only keep-alives" : "nothing"} for ${long}`;
}

const note = (title, words) => [badge("warning", title), el("p", words)];

export function ending(heading, { blank, reasoned }) {
  const { state, refusal, finish_reason: reason } = heading;
  const notes = refusal ? [note("The model refused", refusal)] : [];
  if (state !== "done") notes.push(failure(heading));
  else if (!USUAL_ENDS.includes(reason))
    notes.push(note(`Ended: ${reason}`, CUT_SHORT.get(reason) ?? "The upstream gave this reason."));
  else if (blank && !refusal)
    notes.push(
      note("No answer", `The reply has ${reasoned ? "only reasoning" : "no text and no call"}.`),
    );
  return notes;
}

function failure({ state, error, duration_ms: ended, last_byte_ms: heard }) {
  const words = unwrapped(error ?? "");
  const whole = el("details", el("summary", icon("chevron"), "As it came"), el("pre", error));
  const silent = (ended ?? 0) - (heard ?? Infinity);
  const wait = silent >= SILENT_MS && el("p", `${silence(silent)}.`);
  return [badge(state), wait, el("p", words), error && words !== error && whole];
}
