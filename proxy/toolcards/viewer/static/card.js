// One call with its result. The node lives as long as the card is shown, and is updated in place.

import { get } from "./api.js";
import { msSince } from "./clock.js";
import { el, fill, problem, save } from "./dom.js";
import { Extras } from "./extras.js";
import { callBadge, duration, shownState, tile } from "./format.js";
import { icon } from "./icons.js";
import { drawPanel } from "./panels.js";

const NO_RESULT = {
  pending: "Nobody has said that this call ran.",
  client: "The client runs this call. Its result comes with the client's next request.",
  asked: "This call waits for an approval.",
  allowed: "This call was allowed, and has not begun.",
  denied: "This call was refused, and did not run.",
  unknown: "The backend said only that this call ended. It may have failed.",
  running: "Waiting for the result.",
  success: "The call gave no output.",
  error: "The call failed without a message.",
  interrupted: "The reply ended before this call gave a result.",
};

// An open card fetches its content when it comes near the screen, so "Expand all" stays cheap.
const nearby = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && entry.target.card.load()),
  { root: document.querySelector("#scroller"), rootMargin: "1500px" },
);

// Colours are asked for in turn, which leaves the connections free for content.
let colouring = Promise.resolve();

setInterval(() => {
  for (const node of document.querySelectorAll(".card[data-state=running]")) node.card.tick();
}, 100);

export class Card {
  #version = 0;
  #loaded = 0;
  #raw = false;
  extras = new Extras();

  constructor(open) {
    this.parts = ["kind", "summary", "outcome", "took", "state"].map((name) => el(`span.${name}`));
    this.body = el("div.body", el("p.note", "Loading…"));
    const head = el("summary", this.parts, icon("chevron"));
    this.node = el("details.card", { open, ontoggle: () => this.#want() }, head, this.body);
    this.node.card = this;
  }

  update(call) {
    const old = this.call;
    if (old === call || (old && sameBut("", old, call))) return;
    this.call = call;
    this.extras.update(call);
    if (old && call.progress !== old.progress && sameBut("progress", old, call)) return;
    this.#version++;
    const [kind, summary, outcome, took, state] = this.parts;
    Object.assign(this.node.dataset, {
      id: call.id,
      state: shownState(call),
      category: call.category,
    });
    if (old?.category !== call.category) fill(kind, tile(call.category));
    summary.textContent = call.summary;
    summary.title = call.command || call.summary;
    outcome.textContent = outcome.title = call.outcome ?? "";
    took.textContent = duration(call.duration_ms);
    fill(state, callBadge(call));
    this.#want();
  }

  tick() {
    const elapsed = msSince(this.call.decided_at ?? this.call.started_at);
    if (elapsed >= 1000) this.parts[3].textContent = duration(elapsed);
  }

  #want() {
    nearby.unobserve(this.node);
    if (this.node.open && this.#loaded !== this.#version) nearby.observe(this.node);
  }

  async load() {
    nearby.unobserve(this.node);
    const version = (this.#loaded = this.#version);
    try {
      const content = await get(`calls/${this.call.id}`);
      if (version === this.#loaded) this.#draw(content);
    } catch (error) {
      this.#loaded = 0;
      fill(this.body, problem(error));
    }
  }

  #draw({ card, panels, input }) {
    const why = NO_RESULT[missing(card)];
    const drawn = el(
      "div.panels",
      panels.map((panel, at) => this.#panel(panel, at)),
    );
    if (!card.result) drawn.append(el("p.note", why));
    const shown = el("div");
    const show = () => {
      toggle.ariaPressed = String(this.#raw);
      fill(shown, this.#raw ? rawView(card, input) : drawn);
    };
    const toggle = el("button.plain", { onclick: () => show((this.#raw = !this.#raw)) }, "Raw");
    const copy = async ({ target }) => {
      await navigator.clipboard.writeText(card.result);
      target.textContent = "Copied";
      setTimeout(() => (target.textContent = "Copy"), 1500);
    };
    const download = () => save(`${card.id}.txt`, card.result);
    const footer = el(
      "footer",
      el("code.tool", { title: `Tool, seen in the ${card.dialect} dialect` }, card.name),
      el("code", { title: "Card id" }, card.id),
      card.tool_use_id && el("code", { title: "The backend's id" }, `id ${card.tool_use_id}`),
      el(
        "span.actions",
        toggle,
        card.result && navigator.clipboard && el("button.plain", { onclick: copy }, "Copy"),
        card.result && el("button.plain", { onclick: download }, "Save"),
      ),
    );
    const hadFocus = this.body.contains(document.activeElement);
    show();
    fill(this.body, shown, footer);
    if (hadFocus) toggle.focus({ preventScroll: true });
  }

  #panel(panel, at) {
    const { node, paint } = drawPanel(panel);
    if (panel.kind === "code" && panel.filename) {
      const ask = async () =>
        this.node.isConnected && paint((await get(`calls/${this.call.id}/colours/${at}`)).lines);
      colouring = colouring.then(ask).catch(() => {}); // without colours the code is still all there
    }
    return node;
  }
}

const sameBut = (field, one, other) =>
  Object.keys(one).every((name) => name === field || one[name] === other[name]);

function missing({ state, dialect, approval, outcome_known: known }) {
  if (known === false) return "unknown";
  if (state !== "pending") return state;
  return dialect === "client" ? "client" : (approval ?? state);
}

function rawView(card, input) {
  const parts = { Call: card.call, Input: input, Result: card.result };
  return Object.entries(parts).map(
    ([name, text]) =>
      text !== null &&
      el("div.raw", el("h5", name), el("pre", { tabindex: 0, "aria-label": name }, text)),
  );
}
