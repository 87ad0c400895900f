// Where a turn's time went, and which session of the backend it ran in.

import { el, fill } from "./dom.js";
import { duration } from "./format.js";
import { icon } from "./icons.js";

const MOST_ROWS = 300;
const SHORTEST_GAP_MS = 50;
const ORIGINS = {
  new: "began",
  continued: "continued",
  branched: "branched into the new",
};

export class Timeline {
  #body = el("div.body");
  #heading = null;
  #cards = [];
  node = el(
    "details.timeline",
    { ontoggle: () => this.draw() },
    el("summary", icon("chevron"), "Timeline"),
    this.#body,
  );

  update(heading, cards) {
    [this.#heading, this.#cards] = [heading, cards];
    this.draw();
  }

  draw() {
    if (!this.node.open) return;
    const heading = this.#heading;
    const began = Date.parse(heading.started_at);
    const calls = this.#cards.filter(Boolean).map(({ call }) => call);
    const total = heading.duration_ms ?? (heading.state === "open" ? Date.now() - began : 0);
    const all = spans(heading, calls, began, total);
    const end = Math.max(1, ...all.slice(-MOST_ROWS).map(({ to }) => to), total);
    fill(
      this.#body,
      el("ol", all.slice(0, MOST_ROWS).map((span) => row(span, end))),
      all.length > MOST_ROWS && el("p.note", `${all.length - MOST_ROWS} more are not shown.`),
      el("p.note", session(heading)),
    );
  }
}

function spans(heading, calls, began, total) {
  const first = heading.first_byte_ms;
  const found = [];
  // A reply that an older release stored has no upstream, and no time of its first byte.
  if (first != null || heading.upstream)
    found.push({ kind: "wait", label: "Waiting for the first byte", from: 0, to: first ?? total });
  let busyUntil = found[0]?.to ?? 0;
  const gap = (to) => {
    if (to - busyUntil >= SHORTEST_GAP_MS)
      found.push({ kind: "gap", label: "No call running", from: busyUntil, to });
  };
  for (const call of calls) {
    const from = Date.parse(call.started_at) - began;
    const to = call.state === "running" ? total : from + (call.duration_ms ?? 0);
    gap(from);
    found.push({ kind: call.state, label: call.summary, from, to });
    busyUntil = Math.max(busyUntil, to);
  }
  gap(total);
  return found;
}

function row({ kind, label, from, to }, end) {
  const bar = el("i");
  bar.style.marginLeft = `${(100 * from) / end}%`;
  bar.style.width = `${(100 * (to - from)) / end}%`;
  const took = el("span.took", duration(Math.max(0, Math.round(to - from))));
  return el("li", { "data-kind": kind }, el("span", { title: label }, label), el("div", bar), took);
}

function session({ upstream, session: id, session_origin: origin, session_turn: turn }) {
  if (!upstream) return "This reply was stored without its upstream and session.";
  if (!id) return `Upstream ${upstream}. The proxy chose no session for this turn.`;
  return [`Upstream ${upstream}. Turn ${turn}, which ${ORIGINS[origin]} session `, el("code", id)];
}
