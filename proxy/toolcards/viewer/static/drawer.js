// A button in a row of them, and what it opens below that row.

import { el } from "./dom.js";
import { icon } from "./icons.js";

export function drawer(name, words, onopen) {
  const body = el(`div.body.drawer.${name}`, { hidden: true });
  const onclick = () => {
    body.hidden = !body.hidden;
    button.ariaExpanded = String(!body.hidden);
    if (!body.hidden) onopen();
  };
  const button = el("button.plain", { "aria-expanded": "false", onclick }, icon("chevron"), words);
  return { button, body };
}
