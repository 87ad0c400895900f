// One reply: the prompt, then text and cards in the order of their anchors.

import { isAdmin } from "./api.js";
import { stopButton } from "./actions.js";
import { Card } from "./card.js";
import { msSince } from "./clock.js";
import { arrange, el, fill, link, linked } from "./dom.js";
import { SILENT_MS, ending, silence } from "./ending.js";
import { badge, duration, time, tokens, who } from "./format.js";
import { icon } from "./icons.js";
import { Prose } from "./prose.js";
import { Questions } from "./questions.js";
import { rebuildView } from "./rebuild.js";
import { Timeline } from "./timeline.js";
import { Turn } from "./turns.js";

// Sub-agents that are nested deeper stand at this level, or no width would be left for them.
const DEEPEST = 4;

setInterval(() => {
  for (const node of document.querySelectorAll(".reply[data-state=open]")) node.reply.tick();
}, 500);

export class Reply {
  cards = [];
  #turn = new Turn();
  #drawnHeading = "";
  #questions = new Questions();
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
  #stop = null;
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

  get heading() {
    return this.#turn.heading;
  }

  get earlier() {
    return this.#turn.earlier;
  }

  get calls() {
    return this.#turn.calls;
  }

  /** Text and reasoning only grow, so the longer wins. */
  update(snapshot, open) {
    const isNew = !this.heading;
    this.#turn.merge(snapshot);
    const { heading, calls } = this;
    if (isNew) this.#begin(heading);
    this.#head(heading);
    for (const call of calls) (this.cards[call.index] ??= new Card(open)).update(call);
    for (const [slot, text] of Object.entries(snapshot.texts))
      (this.#texts[slot] ??= new Prose()).update(text);
    this.#think(snapshot.reasoning ?? "");
    this.#questions.update(calls, heading.state === "waiting");
    this.#drawFlow();
    this.#drawEnding();
    this.#timeline.update(heading, calls);
    this.tick();
  }

  /** Silence is only worth a word while no call explains it. */
  tick() {
    const { state, started_at: began, last_byte_ms: heard } = this.heading;
    if (state !== "open") return;
    const silent = msSince(began) - (heard ?? this.heading.first_byte_ms ?? 0);
    const waiting = silent >= SILENT_MS && !this.calls.some((call) => call.state === "running");
    const thinking = !this.#thoughts.hidden && !this.flow.firstChild;
    const words = waiting ? silence(silent, this.heading.only_keeps_alive) : thinking ? "Reasoning" : "Replying";
    if (!this.#status.firstChild) fill(this.#status, badge("running"));
    const shown = this.#status.firstChild;
    if (shown.title !== words) shown.lastChild.textContent = shown.title = words;
    this.#timeline.draw();
  }

  #begin(heading) {
    this.#ask(heading);
    if (!isAdmin()) return;
    const rebuild = rebuildView(heading.id, heading.repairs);
    this.#stop = stopButton(heading.id);
    this.#drawers.append(this.#timeline.button, rebuild.button);
    this.#timeline.body.after(rebuild.body);
  }

  /** Only what is new is added, which keeps the reader's selection. */
  #think(reasoning) {
    const known = this.#reasoning.textContent.length;
    if (reasoning.length <= known) return;
    this.#reasoning.append(reasoning.slice(known));
    this.#thoughts.hidden = false;
  }

  #ask({ prompt, prompt_cut_at: limit }) {
    fill(this.prompt, linked(prompt));
    if (!limit) return;
    const words = `Only the first ${limit.toLocaleString()} characters of a prompt are shown.`;
    this.prompt.after(el("p.prompt-cut", words));
  }

  #head(heading) {
    const drawn = JSON.stringify(heading);
    if (drawn === this.#drawnHeading) return;
    this.#drawnHeading = drawn;
    Object.assign(this.node.dataset, { id: heading.id, state: heading.state });
    const facts = [
      time(heading.started_at),
      duration(heading.duration_ms),
      tokens(heading.usage),
      heading.view !== "cards" && `${heading.view} view`,
      heading.session_origin === "branched" && "branched",
      (heading.user || heading.user_name) && who(heading),
    ];
    fill(
      this.facts,
      el("b", { title: heading.id }, heading.model),
      facts.map((fact) => fact && el("span", fact)),
      heading.state === "open" && [this.#status, this.#stop],
    );
    const sources = (heading.sources ?? []).map(source);
    fill(this.#sources, sources.length > 0 && [el("b", "Sources"), el("ol", sources)]);
  }

  #drawEnding() {
    if (["open", "waiting"].includes(this.heading.state)) {
      this.ending.drawn = null;
      return fill(this.ending);
    }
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
      const question = this.#questions.nodeOf(card.call.id);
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
