// One reply: the prompt, then text and cards in the order of their anchors.
//
// Updates come from the feed and from fetches, in any order. Text only grows and states only move
// forward, so the further one always wins.

import { Card } from "./card.js";
import { arrange, el, fill, linked } from "./dom.js";
import { unwrapped } from "./errors.js";
import { badge, duration, time, tokens } from "./format.js";
import { icon } from "./icons.js";
import { Prose } from "./prose.js";
import { rebuildView } from "./rebuild.js";

export class Reply {
  cards = [];
  #texts = [];
  #rebuild = null;

  constructor() {
    this.prompt = el("p.prompt");
    this.facts = el("header.facts");
    this.flow = el("div.flow");
    this.ending = el("div.ending");
    const parts = [this.prompt, this.facts, this.flow, this.ending];
    this.node = el("article.reply", { tabindex: -1 }, parts);
  }

  update({ texts, calls, ...heading }, open) {
    this.earlier = heading.earlier ?? this.earlier;
    if (!this.heading || this.heading.state === "open" || heading.state !== "open")
      this.#head(heading);
    if (!this.#rebuild) {
      this.#rebuild = rebuildView(heading.id, heading.repairs);
      this.facts.after(this.#rebuild);
    }
    for (const call of calls) (this.cards[call.index] ??= new Card(open)).update(call);
    for (const [slot, text] of Object.entries(texts))
      (this.#texts[slot] ??= new Prose()).update(text);
    this.#drawFlow();
  }

  #ask({ prompt, prompt_cut_at: limit }) {
    fill(this.prompt, linked(prompt));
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
      heading.user && `user ${heading.user}`,
    ];
    fill(
      this.facts,
      el("b", { title: heading.id }, heading.model),
      facts.map((fact) => fact && el("span", fact)),
      heading.state === "open" && badge("running", "Replying"),
    );
    fill(this.ending, ending(heading));
  }

  #drawFlow() {
    const nodes = [];
    for (let slot = 0; slot < Math.max(this.cards.length, this.#texts.length); slot++) {
      if (this.#texts[slot]?.node.firstChild) nodes.push(this.#texts[slot].node);
      if (this.cards[slot]) nodes.push(this.cards[slot].node);
    }
    arrange(this.flow, nodes);
  }
}

function ending({ state, error }) {
  if (state !== "error" && state !== "interrupted") return null;
  const words = unwrapped(error ?? "");
  const whole = el("details", el("summary", icon("chevron"), "As it came"), el("pre", error));
  return [badge(state), el("p", words), error && words !== error && whole];
}
