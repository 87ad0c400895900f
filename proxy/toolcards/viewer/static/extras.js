// What stands under a card even while it is closed: a question, live output, files and a sub-agent.

import { get, post } from "./api.js";
import { arrange, el, fill, link, problem, save } from "./dom.js";

const ANSWERS = { yes: "Allow", always: "Always allow", no: "Refuse" };
const INLINE = /^data:[^,]*;base64,/;

/** The chat box answers in its own conversations, as the caller who was asked. */
export const answering = { inChat: () => null };

export class Extras {
  node = el("div.extras");
  #question = el("div.question", { role: "group", "aria-label": "Approval" });
  #progress = el("pre.progress", { "aria-label": "Live output", tabindex: 0 });
  #files = el("div.files");
  #nested = el("div.nested", { role: "group", "aria-label": "Sub-agent" });
  #call = {};

  update(call) {
    const old = this.#call;
    this.#call = call;
    if (call.approval !== (old.approval ?? null)) this.#drawApproval(call);
    if (call.attachments && !old.attachments) this.#drawFiles(call);
    this.#progress.textContent = call.progress ?? "";
    this.#arrange();
    this.#progress.scrollTop = this.#progress.scrollHeight;
  }

  nest(nodes) {
    arrange(this.#nested, nodes);
    this.#arrange();
  }

  get empty() {
    return !this.node.firstChild;
  }

  #arrange() {
    const parts = [this.#question, this.#progress, this.#nested, this.#files];
    arrange(
      this.node,
      parts.filter((part) => part.firstChild),
    );
  }

  async #drawApproval(call) {
    const node = this.#question;
    node.dataset.approval = call.approval;
    if (call.approval !== "asked") {
      const verb = call.approval === "allowed" ? "Allowed" : "Refused";
      return fill(node, call.decided_by && el("p", `${verb} by: ${call.decided_by}`));
    }
    fill(node, el("p", "Loading…"));
    const whole = await this.#whole(node, call);
    if (!whole || this.#call.approval !== "asked") return;
    const buttons = Object.entries(ANSWERS).map(([decision, label]) =>
      el(decision === "yes" ? "button.primary" : "button", { onclick: () => this.#answer(decision) }, label),
    );
    const shown = el("pre", { tabindex: 0 }, whole.asked);
    fill(node, el("p", el("b", "Allow this call?")), shown, el("div.choices", buttons));
  }

  async #answer(decision) {
    const { id, conversation } = this.#call;
    for (const button of this.#question.querySelectorAll("button")) button.disabled = true;
    try {
      await (answering.inChat(conversation, `${decision} ${id}`) ??
        post(`calls/${id}/answer`, { decision }));
      if (this.#call.approval === "asked") this.#answered(decision);
    } catch (error) {
      await this.#drawApproval(this.#call);
      this.#question.append(problem(error));
    }
  }

  #answered(decision) {
    const words = "The turn goes on when all its requests are answered.";
    fill(this.#question, el("p", `${ANSWERS[decision]}. ${words}`));
  }

  async #drawFiles(call) {
    fill(this.#files, el("p", "Loading…"));
    const whole = await this.#whole(this.#files, call);
    if (whole) fill(this.#files, whole.card.attachments.map(drawFile));
  }

  async #whole(node, { id }) {
    try {
      return await get(`calls/${id}`);
    } catch (error) {
      fill(node, problem(error));
      return null;
    }
  }
}

/** An address is only ever a link, and data only an image or a download. Neither can run script. */
function drawFile({ name, media_type: type, url }) {
  const label = name || type || "File";
  if (!INLINE.test(url)) return el("p", link(url, label) ?? `${label} (not kept)`);
  const data = url.replace(INLINE, "");
  const onclick = () => save(label, Uint8Array.from(atob(data), (char) => char.charCodeAt(0)));
  const image = url.startsWith("data:image/") && el("img", { src: url, alt: label });
  return el("figure", image, el("figcaption", el("button.plain", { onclick }, `Save ${label}`)));
}
