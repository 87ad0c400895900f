// Where a turn's time went, and which session of the backend it ran in.

import { msSince } from "./clock.js";
import { el, fill } from "./dom.js";
import { drawer } from "./drawer.js";
import { duration, shownState } from "./format.js";

const MOST_ROWS = 300;
const SHORTEST_GAP_MS = 50;
const SESSIONS = {
  new: (id) => ["This turn began the session ", id, "."],
  continued: (id, turn) => [`This is turn ${turn} of the session `, id, "."],
  branched: (id) => ["This turn branched into a new session, ", id, "."],
};

export class Timeline {
  #heading = null;
  #calls = [];
  #spans = el("div");
  #session = el("p.note");

  constructor() {
    Object.assign(
      this,
      drawer("timeline", "Timeline", () => this.update(this.#heading, this.#calls)),
    );
    this.body.append(this.#spans, this.#session);
  }

  update(heading, calls) {
    [this.#heading, this.#calls] = [heading, calls];
    if (this.body.hidden) return;
    fill(this.#session, session(heading));
    this.draw();
  }

  draw() {
    if (this.body.hidden) return;
    const heading = this.#heading;
    const total = heading.state === "open" ? msSince(heading.started_at) : heading.duration_ms;
    const all = spans(heading, this.#calls, total ?? 0);
    const end = all.reduce((latest, { to }) => Math.max(latest, to), 1);
    const rows = all.slice(0, MOST_ROWS).map((span) => row(span, end));
    fill(
      this.#spans,
      el("p.facts", totals(all, end, this.#calls.length)),
      el("ol", rows),
      all.length > MOST_ROWS && el("p.note", `${all.length - MOST_ROWS} more are not shown.`),
    );
  }
}

function spans(heading, calls, total) {
  const began = Date.parse(heading.started_at);
  const first = heading.first_byte_ms;
  const found = [];
  // A reply that an older release stored has no upstream, and no time of its first byte.
  if (first != null || heading.upstream)
    found.push({ kind: "wait", label: "Waiting for the first byte", from: 0, to: first ?? total });
  let busyUntil = found[0]?.to ?? 0;
  const gap = (label, to) => {
    if (to - busyUntil >= SHORTEST_GAP_MS) found.push({ kind: "gap", label, from: busyUntil, to });
  };
  for (const [at, call] of calls.entries()) {
    const asked = Date.parse(call.started_at) - began;
    const from = call.decided_at ? Math.max(asked, Date.parse(call.decided_at) - began) : asked;
    const running = call.state === "running";
    const to = running ? Math.max(from, total) : from + (call.duration_ms ?? 0);
    const untimed = !running && call.duration_ms == null;
    gap(at ? "Between calls" : "Before the first call", asked);
    busyUntil = Math.max(busyUntil, asked);
    gap("Waiting for an approval", from);
    found.push({ kind: shownState(call), label: call.summary, from, to, untimed });
    busyUntil = Math.max(busyUntil, to);
  }
  gap(calls.length ? "After the last call" : "Replying", total);
  return found;
}

/** Calls can overlap, so their share is the time in which at least one ran. */
function totals(all, end, calls) {
  let [waited, inCalls, counted] = [0, 0, 0];
  for (const { kind, from, to } of all) {
    if (kind === "gap") continue;
    const fresh = Math.max(0, to - Math.max(from, counted));
    if (kind === "wait") waited = fresh;
    else inCalls += fresh;
    counted = Math.max(counted, to);
  }
  const parts = { Waiting: waited, "In calls": inCalls, "The rest": end - waited - inCalls };
  if (!calls) delete parts["In calls"];
  return Object.entries(parts).map(([words, ms]) => el("span", `${words} `, el("b", took(ms))));
}

const took = (ms) => duration(Math.max(0, Math.round(ms)));

function row({ kind, label, from, to, untimed }, end) {
  const bar = el("i");
  bar.style.marginLeft = `${(100 * from) / end}%`;
  bar.style.width = `${(100 * (to - from)) / end}%`;
  const time = el("span.took", untimed ? "not timed" : took(to - from));
  return el("li", { "data-kind": kind }, el("span", { title: label }, label), el("div", bar), time);
}

function session({ upstream, session: id, session_origin: origin, session_turn: turn }) {
  if (!upstream) return "This reply was stored without its upstream and session.";
  const words = id
    ? SESSIONS[origin](el("code", id), turn)
    : "This turn is in no session that the proxy chose.";
  return ["Upstream ", el("b", upstream), ". ", words];
}
