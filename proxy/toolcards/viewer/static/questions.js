// The calls of one turn that need an approval, and what was decided about them.
//
// A turn goes on when all its requests are answered. Until then an answer can be changed.

import { revokeButton } from "./actions.js";
import { get, isAdmin, post } from "./api.js";
import { $, el, fill, problem } from "./dom.js";
import { decider } from "./format.js";
import { address } from "./place.js";

const ANSWERS = { yes: "Allow", always: "Always allow", no: "Refuse" };
const SIGNS = { "+": "added", "-": "removed" };

export class Questions {
  #waiting = [];
  #nodes = new Map();
  #sending = false;
  // The question is drawn anew when an answer is given back.
  #failed = null;

  update(calls, turnWaits) {
    const isOpen = ({ approval, state }) => approval === "asked" && state === "pending";
    this.#waiting = turnWaits && isAdmin() ? calls.filter(isOpen) : [];
    for (const call of calls) {
      const node = this.nodeOf(call.id);
      const drawn = JSON.stringify([call.approval, call.decided_by, call.revoked]);
      if (this.#waiting.includes(call)) {
        if (!node?.matches(".question")) this.#ask(call.id);
      } else if (isOpen(call) || !call.decided_by) this.#nodes.delete(call.id);
      else if (node?.drawn !== drawn)
        this.#nodes.set(call.id, Object.assign(decided(call), { drawn }));
    }
    this.#mark();
  }

  nodeOf(id) {
    return this.#nodes.get(id);
  }

  async #answer(id, decision) {
    if (this.#sending) return;
    this.#failed?.node.remove();
    this.#failed = null;
    if (this.#waiting.every((call) => call.answer || call.id === id))
      $("#scroller").focus({ preventScroll: true });
    this.#sending = true;
    this.#mark();
    try {
      await post(`calls/${id}/answer`, { decision });
    } catch (error) {
      this.#failed = { id, node: problem(error) };
    }
    this.#sending = false;
    this.#mark();
  }

  /** The buttons come with the whole call, and never without it. */
  async #ask(id) {
    const node = el("div.question", { role: "group", "aria-label": "Approval" });
    this.#nodes.set(id, node);
    const load = async () => {
      fill(node, el("p", "Loading…"));
      try {
        fill(node, this.#question(id, (await get(`calls/${id}`)).asked));
        this.#mark();
      } catch (error) {
        fill(node, problem(error), el("button", { onclick: load }, "Try again"));
      }
    };
    await load();
  }

  #question(id, { sections, remarks }) {
    const buttons = Object.entries(ANSWERS).map(([value, label]) =>
      // The second click of a double click could land on the agent's next question.
      el(
        "button",
        { value, onclick: ({ detail }) => void (detail > 1 || this.#answer(id, value)) },
        label,
      ),
    );
    return [
      el("b", "Allow this call?"),
      el("div.asked", { role: "group", "aria-label": "The whole call" }, sections.map(section)),
      el("p.note", remarks.replace("for you", "for this user")),
      el("div.choices", buttons, el("span", { role: "status" })),
    ];
  }

  #mark() {
    if (this.#failed) this.nodeOf(this.#failed.id)?.append(this.#failed.node);
    const left = this.#waiting.filter(({ answer }) => !answer).length;
    for (const { id, answer } of this.#waiting) {
      const choices = $(".choices", this.nodeOf(id));
      if (!choices) continue;
      for (const button of choices.querySelectorAll("button")) {
        button.classList.toggle("primary", button.value === (answer ?? "yes"));
        button.ariaPressed = answer ? String(button.value === answer) : null;
        button.ariaDisabled = String(this.#sending);
      }
      choices.lastChild.textContent = answer && left ? `Not sent yet: ${left} more to answer.` : "";
    }
  }
}

function section({ title, language, text }) {
  const line = (one) => el(`span.${SIGNS[one[0]] ?? "same"}`, `${one}\n`);
  const content = language === "diff" ? text.split("\n").map(line) : text;
  return [title && el("p", title), el("pre", { tabindex: 0 }, content)];
}

function decided(call) {
  const { approval, answer, grant, revoked, conversation, id } = call;
  const words = `${approval === "allowed" ? "Allowed" : "Refused"} ${decider(call)}.`;
  const isGrant = answer === "always" && approval === "allowed";
  const href = address({ conversation, card: grant });
  return el(
    "p.decided",
    words,
    isGrant && (revoked ? " “Always” has been revoked." : " It is always allowed here. "),
    isAdmin() && isGrant && !revoked && revokeButton(id),
    isAdmin() && grant && [" ", el("a", { href }, "Show the grant")],
  );
}
