// Keyboard shortcuts. Everything can also be reached with Tab.

import { $ } from "./dom.js";
import { thread } from "./thread.js";

function stepCard(step) {
  const cards = [...document.querySelectorAll(".card")];
  const at = cards.findIndex((card) => card.contains(document.activeElement));
  const { top, bottom } = $("#scroller").getBoundingClientRect();
  const visible = (card) =>
    card.getBoundingClientRect().bottom > top && card.getBoundingClientRect().top < bottom;
  const card =
    at < 0 ? (cards[step > 0 ? "find" : "findLast"](visible) ?? cards.at(-1)) : cards[at + step];
  thread.hold();
  card?.firstChild.focus();
}

function stepConversation(step) {
  const rows = [...document.querySelectorAll("#conversations .row")];
  const row = rows[rows.findIndex((one) => one.dataset.id === thread.conversation) + step];
  row?.click();
  row?.scrollIntoView({ block: "nearest" });
}

const ACTIONS = {
  j: () => stepCard(1),
  k: () => stepCard(-1),
  e: () => thread.toggleAll(),
  "]": () => stepConversation(1),
  "[": () => stepConversation(-1),
  "/": () => $("#filters input").focus(),
  c: () => $("#chat textarea").focus(),
  n: () => $("#new").click(),
  t: () => $("#show-team").click(),
  "?": () => $("#help").click(),
};

document.addEventListener("keydown", (event) => {
  // On many layouts a bracket needs AltGr, which also reports Ctrl and Alt.
  const modified =
    (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (modified || $("dialog[open]")) return;
  if (event.target.matches("textarea, select, input:not([type=checkbox])")) {
    if (event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(ACTIONS, event.key)) {
    event.preventDefault();
    ACTIONS[event.key]();
  }
});
