// The admin's buttons that end something. A failure is said beside the button.

import { post } from "./api.js";
import { el, problem } from "./dom.js";

function action(words, route) {
  const onclick = async () => {
    node.replaceChildren(button);
    button.disabled = true;
    await post(route).catch((error) => node.append(problem(error)));
    button.disabled = false;
  };
  const button = el("button.small", { onclick }, words);
  const node = el("span.action", button);
  return node;
}

export const stopButton = (replyId) => action("Stop this turn", `replies/${replyId}/stop`);

export const revokeButton = (cardId) => action("Revoke", `calls/${cardId}/revoke`);
