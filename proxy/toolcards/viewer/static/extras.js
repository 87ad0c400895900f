// What stands under a card even while it is closed: a question, live output, a sub-agent and files.

import { arrange, el } from "./dom.js";
import { filesOf } from "./files.js";

const NEAR_END_PX = 8;

export class Extras {
  #node = null;
  #progress = null;
  #nested = null;
  #files = null;
  #drawnFiles = "";

  update({ id, state, progress, attachments }) {
    this.#showProgress(progress);
    const files = `${attachments} ${state}`;
    if (attachments && files !== this.#drawnFiles) this.#files = filesOf(id);
    this.#drawnFiles = files;
  }

  /** Its node, or null if it has nothing to show. `children` are the nodes of a sub-agent's calls. */
  draw(question, children) {
    if (children.length) {
      this.#nested ??= el("div.nested", { role: "group", "aria-label": "Sub-agent" });
      arrange(this.#nested, children);
    }
    const nested = children.length && this.#nested;
    const parts = [question, this.#progress, nested, this.#files].filter(Boolean);
    if (!parts.length) return null;
    arrange((this.#node ??= el("div.extras")), parts);
    return this.#node;
  }

  /** It follows the output's end, unless the reader has scrolled away from there. */
  #showProgress(text) {
    if (!text) return (this.#progress = null);
    const node = (this.#progress ??= el("pre.progress", {
      "aria-label": "Live output",
      tabindex: 0,
    }));
    if (node.textContent === text) return;
    const atEnd = node.scrollHeight - node.scrollTop - node.clientHeight < NEAR_END_PX;
    node.textContent = text;
    // A new node is put in its place later in this task.
    if (atEnd) queueMicrotask(() => (node.scrollTop = node.scrollHeight));
  }
}
