// One reply: the prompt, then text and cards in the order of their anchors.
//
// Updates come from the feed and from fetches, in any order. Text only grows and states only move
// forward, so the further one always wins.

import { Card } from "./card.js";
import { msSince } from "./clock.js";
import { arrange, el, fill, link, linked } from "./dom.js";
import { SILENT_MS, ending, silence } from "./ending.js";
import { badge, duration, time, tokens } from "./format.js";
import { icon } from "./icons.js";
import { Prose } from "./prose.js";
import { Questions } from "./questions.js";
import { rebuildView } from "./rebuild.js";
import { Timeline } from "./timeline.js";

// Sub-agents that are nested deeper stand at this level, or no width would be left for them.
const DEEPEST = 4;
// A client's own way of answering a request for approval adds the card's id.
const ANSWERED_CARD = /(?<=^(?:yes|always|no)) call_tc_\w+$/;

setInterval(() => {
  for (const node of document.querySelectorAll(".reply[data-state=open]")) node.reply.tick();
}, 500);

export class Reply {
  cards = [];
  questions = new Questions();
  #texts = [];
  #timeline = new Timeline();
  #status = el("span.status");
  #drawers = el("div.drawers");
  #reasoning = el("pre", { tabindex: 0 });
  #thoughts = el(
    "details.thoughts",
    { hidden: true },
    el("summary", icon("chevron"), "Reasoning"),
    this.#reasoning,
  );
  #sources = el("div.sources");

  constructor() {
    this.prompt = el("p.prompt");
    this.facts = el("p.facts");
    this.flow = el("div.flow");
    this.ending = el("div.ending");
    const header = el("header", this.facts, this.#drawers);
    const parts = [this.prompt, header, this.#timeline.body, this.#thoughts, this.flow];
    this.node = el("article.reply", { tabindex: -1 }, parts, this.#sources, this.ending);
    this.node.reply = this;
  }

  get calls() {
    return this.cards.filter(Boolean).map(({ call }) => call);
  }

  update({ texts, calls, reasoning, ...heading }, open) {
    this.earlier = heading.earlier ?? this.earlier;
    if (!this.heading) this.#begin(heading);
    if (!this.heading || this.heading.state === "open" || heading.state !== "open")
      this.#head(heading);
    for (const call of calls)
      (this.cards[call.index] ??= new Card(open)).update(call, heading.state !== "open");
    for (const [slot, text] of Object.entries(texts))
      (this.#texts[slot] ??= new Prose()).update(text);
    this.#think(reasoning ?? "");
    this.questions.update(this.calls, this.heading.state !== "open");
    this.#drawFlow();
    this.#drawEnding();
    this.#timeline.update(this.heading, this.calls);
    this.tick();
  }

  /** Silence is only worth a word while no call explains it. */
  tick() {
    const { state, started_at: began, last_byte_ms: heard } = this.heading;
    if (state !== "open") return;
    const silent = heard == null ? 0 : msSince(began) - heard;
    const waiting = silent >= SILENT_MS && !this.calls.some((call) => call.state === "running");
    const thinking = !this.#thoughts.hidden && !this.flow.firstChild;
    const words = waiting ? silence(silent) : thinking ? "Reasoning" : "Replying";
    if (!this.#status.firstChild) fill(this.#status, badge("running"));
    const shown = this.#status.firstChild;
    if (shown.title !== words) shown.lastChild.textContent = shown.title = words;
    this.#timeline.draw();
  }

  #begin(heading) {
    const rebuild = rebuildView(heading.id, heading.repairs);
    this.#drawers.append(this.#timeline.button, rebuild.button);
    this.#timeline.body.after(rebuild.body);
    this.#ask(heading);
  }

  /** Only what is new is added, which keeps the reader's selection. */
  #think(reasoning) {
    const known = this.#reasoning.textContent.length;
    if (reasoning.length <= known) return;
    this.#reasoning.append(reasoning.slice(known));
    this.#thoughts.hidden = false;
  }

  #ask({ prompt, prompt_cut_at: limit }) {
    fill(this.prompt, linked(prompt.replace(ANSWERED_CARD, "")));
    if (!limit) return;
    const words = `Only the first ${limit.toLocaleString()} characters of a prompt are kept.`;
    this.prompt.after(el("p.prompt-cut", words));
  }

  #head(heading) {
    if (JSON.stringify(heading) === JSON.stringify(this.heading)) return;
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
    const sources = (heading.sources ?? []).map(source);
    fill(this.#sources, sources.length > 0 && [el("b", "Sources"), el("ol", sources)]);
  }

  #drawEnding() {
    if (this.heading.state === "open") return;
    const has = { blank: !this.flow.firstChild, reasoned: !this.#thoughts.hidden };
    const drawn = JSON.stringify([this.heading, has]);
    if (drawn === this.ending.drawn) return;
    this.ending.drawn = drawn;
    fill(this.ending, ending(this.heading, has));
    this.#thoughts.open ||= has.blank;
  }

  /** A sub-agent's calls stand under the call that started it, which always comes before them. */
  #drawFlow() {
    const places = new Map();
    for (const card of this.cards.filter(Boolean)) {
      const parent = places.get(card.call.parent);
      const under = parent?.depth === DEEPEST ? parent.under : parent;
      const place = { card, under, depth: under ? under.depth + 1 : 0, children: [] };
      places.set(card.call.id, place);
      under?.children.push(place);
    }
    const nodesOf = ({ card, children }) => {
      const question = this.questions.nodeOf(card.call.id);
      const extras = card.extras.draw(question, children.flatMap(nodesOf));
      return extras ? [card.node, extras] : [card.node];
    };
    const nodes = [];
    for (let slot = 0; slot < Math.max(this.cards.length, this.#texts.length); slot++) {
      const place = places.get(this.cards[slot]?.call.id);
      if (this.#texts[slot]?.node.firstChild) nodes.push(this.#texts[slot].node);
      if (place && !place.under) nodes.push(...nodesOf(place));
    }
    arrange(this.flow, nodes);
  }
}

/** A title can say anything, so the host stands beside it. */
function source({ url, title }) {
  const anchor = link(url, title || url);
  return el("li", anchor ?? (title || url), title && el("span", anchor ? anchor.host : url));
}
