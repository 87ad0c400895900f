// One reply: the prompt, then text and cards in the order of their anchors.
//
// Updates come from the feed and from fetches, in any order. Text only grows and states only move
// forward, so the further one always wins.

import { Card } from "./card.js";
import { arrange, el, fill, link, linked } from "./dom.js";
import { unwrapped } from "./errors.js";
import { badge, duration, time, tokens } from "./format.js";
import { icon } from "./icons.js";
import { Prose } from "./prose.js";
import { rebuildView } from "./rebuild.js";
import { Timeline } from "./timeline.js";

const SILENT_MS = 2000;
const CUT_SHORT = {
  length: "The reply reached its limit of tokens, and is cut short.",
  content_filter: "The upstream's content filter stopped the reply.",
};
const USUAL_ENDS = [null, "stop", "tool_calls"];
// A client's own way of answering a request for approval adds the card's id.
const ANSWERED_CARD = /(?<=^(?:yes|always|no)) call_tc_\w+$/;

setInterval(() => {
  for (const node of document.querySelectorAll(".reply[data-state=open]")) node.reply.tick();
}, 500);

export class Reply {
  cards = [];
  #texts = [];
  #rebuild = null;
  #timeline = new Timeline();
  #status = el("span.status");
  #reasoning = el("pre", { tabindex: 0 });
  #thoughts = el("details.thoughts");
  #sources = el("div.sources");

  constructor() {
    this.prompt = el("p.prompt");
    this.facts = el("header.facts");
    this.flow = el("div.flow");
    this.ending = el("div.ending");
    const parts = [this.prompt, this.facts, this.#timeline.node, this.#thoughts, this.flow];
    this.node = el("article.reply", { tabindex: -1 }, parts, this.#sources, this.ending);
    this.node.reply = this;
  }

  update({ texts, calls, ...heading }, open) {
    this.earlier = heading.earlier ?? this.earlier;
    if (!this.heading || this.heading.state === "open" || heading.state !== "open")
      this.#head(heading);
    if (!this.#rebuild) {
      this.#rebuild = rebuildView(heading.id, heading.repairs);
      this.facts.after(this.#rebuild);
    }
    for (const call of calls)
      (this.cards[call.index] ??= new Card(open)).update(call, heading.state !== "open");
    for (const [slot, text] of Object.entries(texts))
      (this.#texts[slot] ??= new Prose()).update(text);
    this.#drawFlow();
    this.#drawEnding();
    this.#timeline.update(this.heading, this.cards);
    this.tick();
  }

  /** Silence is only worth a word while no call explains it. */
  tick() {
    const { state, started_at: began, last_byte_ms: heard } = this.heading;
    const silent = heard == null ? 0 : Date.now() - Date.parse(began) - heard;
    const waiting = silent >= SILENT_MS && !this.cards.some((c) => c.call.state === "running");
    const words = waiting ? silence(silent) : "Replying";
    if (state !== "open") return;
    if (this.#status.textContent !== words) fill(this.#status, badge("running", words));
    this.#timeline.draw();
  }

  #ask({ prompt, prompt_cut_at: limit }) {
    fill(this.prompt, linked(prompt.replace(ANSWERED_CARD, "")));
    if (!limit) return;
    const words = `Only the first ${limit.toLocaleString()} characters of a prompt are kept.`;
    this.prompt.after(el("p.prompt-cut", words));
  }

  #head(heading) {
    if (JSON.stringify(heading) === JSON.stringify(this.heading)) return;
    if (!this.heading) this.#ask(heading);
    this.heading = heading;
    Object.assign(this.node.dataset, { id: heading.id, state: heading.state });
    const facts = [
      time(heading.started_at),
      duration(heading.duration_ms),
      tokens(heading.usage),
      heading.view !== "cards" && `${heading.view} view`,
      heading.session_origin === "branched" && "branched",
      heading.user && `user ${heading.user}`,
    ];
    fill(
      this.facts,
      el("b", { title: heading.id }, heading.model),
      facts.map((fact) => fact && el("span", fact)),
      heading.state === "open" && this.#status,
    );
    if (heading.reasoning && !this.#thoughts.firstChild)
      fill(this.#thoughts, el("summary", icon("chevron"), "Reasoning"), this.#reasoning);
    this.#reasoning.textContent = heading.reasoning ?? "";
    const sources = (heading.sources ?? []).map(({ url, title }) =>
      el("li", link(url, title || url) ?? (title || url)),
    );
    fill(this.#sources, sources.length > 0 && [el("b", "Sources"), el("ol", sources)]);
  }

  #drawEnding() {
    const blank = !this.flow.firstChild;
    const drawn = JSON.stringify([this.heading, blank]);
    if (this.heading.state === "open" || drawn === this.ending.drawn) return;
    this.ending.drawn = drawn;
    fill(this.ending, ending(this.heading, blank));
    this.#thoughts.open ||= blank;
  }

  /** A sub-agent's calls stand under the call that started it. */
  #drawFlow() {
    const children = Map.groupBy(this.cards.filter(Boolean), ({ call }) => call.parent);
    const known = new Set(this.cards.map(({ call }) => call.id));
    const nodesOf = (card) => {
      card.extras.nest((children.get(card.call.id) ?? []).flatMap(nodesOf));
      return card.extras.empty ? [card.node] : [card.node, card.extras.node];
    };
    const nodes = [];
    for (let slot = 0; slot < Math.max(this.cards.length, this.#texts.length); slot++) {
      const card = this.cards[slot];
      if (this.#texts[slot]?.node.firstChild) nodes.push(this.#texts[slot].node);
      if (card && !known.has(card.call.parent)) nodes.push(...nodesOf(card));
    }
    arrange(this.flow, nodes);
  }
}

const silence = (ms) => `Waiting for the upstream, nothing for ${Math.floor(ms / 1000)} s`;

function ending(heading, blank) {
  const { state, error, refusal, reasoning, finish_reason: reason } = heading;
  if (state === "error" || state === "interrupted") {
    const words = unwrapped(error ?? "");
    const whole = el("details", el("summary", icon("chevron"), "As it came"), el("pre", error));
    const silent = (heading.duration_ms ?? 0) - (heading.last_byte_ms ?? Infinity);
    const wait = silent >= SILENT_MS && el("p", `${silence(silent)}.`);
    return [badge(state), wait, el("p", words), error && words !== error && whole];
  }
  const note = (title, words) => [badge("interrupted", title), el("p", words)];
  if (refusal) return note("Refused", refusal);
  if (!USUAL_ENDS.includes(reason))
    return note(`Ended: ${reason}`, CUT_SHORT[reason] ?? "The upstream gave this as its reason.");
  if (!blank) return null;
  return note("No answer", `The reply has ${reasoning ? "only reasoning" : "no text and no call"}.`);
}
