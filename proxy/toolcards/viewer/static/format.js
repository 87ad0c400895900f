// Words for numbers, times and states.

import { el } from "./dom.js";
import { icon } from "./icons.js";

const STATES = {
  pending: "Pending",
  running: "Running",
  success: "Done",
  error: "Failed",
  interrupted: "Interrupted",
};
const DECIDERS = new Map([
  ["user", "by the user"],
  ["admin", "by the admin"],
  ["config", "by the upstream's permissions setting"],
  ["proxy", "because it could not be allowed only once"],
  ["always", "by an earlier “always”"],
  ["next message", "because the conversation went on without an answer"],
  ["edit", "because the conversation was edited"],
  ["time-out", "because no answer came in time"],
  ["shutdown", "because the proxy shut down"],
]);
const CLOCK = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

export const counted = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;

/** Users choose their own names, so the id is a hover away. */
export const who = ({ user, user_name: name }) => el("bdi.who", { title: user }, name || user);

export const decider = ({ decided_by: by, user_name: name }) =>
  DECIDERS.get(by) ?? `by ${name || by}`;

export function duration(ms) {
  if (ms == null) return "";
  if (ms < 1000) return `${ms} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`;
}

export function size(bytes) {
  if (bytes < 1000) return counted(bytes, "byte");
  return bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export function time(stamp) {
  const date = new Date(stamp);
  const today = date.toDateString() === new Date().toDateString();
  return el(
    "time",
    { datetime: stamp, title: date.toLocaleString() },
    (today ? CLOCK : DAY).format(date),
  );
}

export function tokens(usage) {
  const read = usage?.prompt_tokens ?? usage?.input_tokens;
  const written = usage?.completion_tokens ?? usage?.output_tokens;
  if (typeof read !== "number" || typeof written !== "number") return "";
  const floor = usage.complete === false ? "at least " : "";
  return `${floor}${read.toLocaleString()} tokens in, ${written.toLocaleString()} out`;
}

/** A shape and a word, so that colour is never the only sign. */
export function badge(state, word = STATES[state]) {
  return el("span.badge", { "data-state": state, title: word }, icon(state), el("span", word));
}

/** A call that was refused has not failed. */
export const shownState = ({ state, approval }) => (approval === "denied" ? "refused" : state);

/** A success that nobody saw is not green. */
export function callBadge({ state, approval, outcome_known: known }) {
  if (state === "success" && !known) return badge("ended", "Ended");
  if (approval === "denied") return badge("refused", "Refused");
  if (state !== "pending" || !approval) return badge(state);
  return approval === "asked" ? badge("asked", "Waiting") : badge("allowed", "Allowed");
}

export function tile(category) {
  const attributes = {
    "data-category": category,
    title: category,
    role: "img",
    "aria-label": category,
  };
  return el("span.tile", attributes, icon(category));
}
