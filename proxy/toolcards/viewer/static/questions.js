// The calls of one reply that need an approval, and what was decided about them.
//
// A turn goes on only when all its requests are answered. The page holds the answers until then, so
// none is left waiting in the proxy unseen.

import { get, post } from "./api.js";
import { $, el, fill, problem } from "./dom.js";

const ANSWERS = { yes: "Allow", always: "Always allow", no: "Refuse" };
const DECIDERS = new Map([
  ["user", "by the user"],
  ["admin", "by the admin"],
  ["config", "by the upstream's permissions setting"],
  ["always", "by an earlier “always”"],
  ["next message", "because the conversation went on without an answer"],
  ["edit", "because the conversation was edited"],
  ["time-out", "because no answer came in time"],
  ["shutdown", "because the proxy shut down"],
]);

/** The chat box answers for the replies that it got itself, as the caller who was asked. */
export const answering = { inChat: () => null };

export class Questions {
  waiting = [];
  #nodes = new Map();
  #answers = new Map();
  #sending = false;

  /** A request can be answered only once its reply has ended. */
  update(calls, replyEnded) {
    const isOpen = ({ approval, state }) => approval === "asked" && state === "pending";
    this.waiting = replyEnded ? calls.filter(isOpen) : [];
    for (const call of this.waiting) if (!this.#nodes.has(call.id)) this.#ask(call);
    for (const call of calls) {
      if (isOpen(call)) continue;
      // The reply that resumes a call does not repeat what the one before it says.
      if (!call.decided_by || call.continues) this.#nodes.delete(call.id);
      else if (!this.nodeOf(call.id)?.matches(".decided")) this.#nodes.set(call.id, decided(call));
    }
  }

  nodeOf(id) {
    return this.#nodes.get(id);
  }

  /** With no id, it answers the first request that has no answer yet. */
  async answer(decision, id = this.waiting.find((call) => !this.#answers.has(call.id))?.id) {
    if (this.#sending || !id) return;
    const node = this.nodeOf(id);
    $(".problem", node)?.remove();
    this.#answers.set(id, decision);
    this.#sending = this.waiting.every((call) => this.#answers.has(call.id));
    if (this.#sending && node.contains(document.activeElement))
      $("#scroller").focus({ preventScroll: true });
    this.#mark();
    if (!this.#sending) return;
    const answers = this.waiting.map((call) => [call.id, this.#answers.get(call.id)]);
    try {
      await (answering.inChat(this.waiting[0].conversation, answers) ?? answerAsAdmin(answers));
    } catch (error) {
      this.#sending = false;
      this.#answers.clear();
      this.#mark();
      node.append(problem(error));
    }
  }

  /** The buttons come with the whole call, and never without it. */
  async #ask({ id }) {
    const node = this.nodeOf(id) ?? el("div.question", { role: "group", "aria-label": "Approval" });
    this.#nodes.set(id, fill(node, el("p", "Loading…")));
    try {
      const { asked } = await get(`calls/${id}`);
      if (!asked) return fill(node, el("p", "This request has been answered."));
      const buttons = Object.entries(ANSWERS).map(([value, label]) =>
        // The second click of a double click could land on the agent's next question.
        el(
          "button",
          { value, onclick: ({ detail }) => void (detail > 1 || this.answer(value, id)) },
          label,
        ),
      );
      const shown = el("pre", { tabindex: 0, "aria-label": "The whole call" }, asked);
      const choices = el("div.choices", buttons, el("span", { role: "status" }));
      fill(node, el("b", "Allow this call?"), shown, choices);
      this.#mark();
    } catch (error) {
      fill(node, problem(error), el("button", { onclick: () => this.#ask({ id }) }, "Try again"));
    }
  }

  #mark() {
    const left = this.waiting.filter(({ id }) => !this.#answers.has(id)).length;
    for (const { id } of this.waiting) {
      const [choices, chosen] = [$(".choices", this.nodeOf(id)), this.#answers.get(id)];
      if (!choices) continue;
      for (const button of choices.querySelectorAll("button")) {
        button.classList.toggle("primary", button.value === (chosen ?? "yes"));
        button.ariaPressed = chosen ? String(button.value === chosen) : null;
        button.disabled = this.#sending;
      }
      choices.lastChild.textContent = chosen && left ? `Not sent yet: ${left} more to answer.` : "";
    }
  }
}

async function answerAsAdmin(answers) {
  for (const [id, decision] of answers) await post(`calls/${id}/answer`, { decision });
}

function decided({ approval, decided_by: by }) {
  const verb = approval === "allowed" ? "Allowed" : "Refused";
  return el("p.decided", `${verb} ${DECIDERS.get(by) ?? `by ${by}`}.`);
}
