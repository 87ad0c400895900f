// Joins the parts: the address says what is shown, and the feed says when it is stale.

import "./login.js";
import { adopt, isWriting, showChat } from "./chat.js";
import { setClock } from "./clock.js";
import { $ } from "./dom.js";
import { Feed } from "./feed.js";
import { loadChoices, offer, offerUsers, showFilters } from "./filters.js";
import { icon } from "./icons.js";
import "./keys.js";
import { calls, conversations } from "./lists.js";
import { amend, filters, go, markSeen, place } from "./place.js";
import { loadRefusals } from "./refusals.js";
import { watchUpstreams } from "./status.js";
import { team } from "./team.js";
import { thread } from "./thread.js";

const THEME = "toolcards-theme";
const narrow = matchMedia("(width < 760px)");
// Until the user chooses, the first conversation to be listed is opened.
let chosen = false;
// The reply or card that was last scrolled to. Changing a filter does not scroll to it again.
let revealed = null;

const feed = new Feed({
  opened: () => thread.dropUnstored(),
  clock: ({ now }) => setClock(now),
  changed: () => [conversations, calls, team].forEach((list) => list.refresh()),
  reply: (update) => thread.merge(update),
  gone: ({ id }) => thread.drop(id),
});

function showPanes({ side, pane }) {
  const shown = document.body.dataset;
  shown.side = side === "calls" ? "calls" : "conversations";
  shown.pane = pane === "side" ? shown.side : "thread";
  const current = narrow.matches ? shown.pane : shown.side;
  for (const tab of $("#tabs").children) tab.ariaPressed = String(tab.value === current);
}

function show() {
  const now = place();
  const { conversation = "", reply = "", card = "" } = now;
  chosen ||= Boolean(conversation || now.new);
  showPanes(now);
  document.body.dataset.team = $("#show-team").ariaPressed = String(Boolean(now.team));
  if (conversation !== thread.conversation) {
    thread.open(conversation);
    feed.watch(conversation);
    showChat();
  }
  const target = [conversation, reply, card].join();
  if (target !== revealed) {
    // A hidden pane cannot scroll, so that waits until it is shown.
    revealed = $("#thread").checkVisibility() ? target : null;
    if (revealed) thread.reveal(reply, card);
  }
  showFilters();
  $("#only").checked = Boolean(now.only);
  conversations.search(filters());
  calls.search({ ...filters(), conversation: now.only ? conversation : "" });
  conversations.mark(conversation);
  calls.mark(card);
  team.show(Boolean(now.team), filters());
  markSeen();
}

thread.onchange = () => adopt(thread.newest?.heading);
conversations.onload = () => {
  loadRefusals();
  const [newest] = conversations.items;
  if (!chosen && newest && !isWriting())
    amend({ conversation: newest.id, reply: newest.hit }, { replace: true });
  conversations.mark(thread.conversation);
  offerUsers(conversations.items);
  offer(
    "model",
    conversations.items.map(({ model }) => model),
  );
};
calls.onload = () => {
  calls.mark(place().card);
  offer(
    "tool",
    calls.items.map(({ name }) => name),
  );
};

document.addEventListener("click", ({ target }) => {
  const row = target.closest(".row");
  if (!row) return;
  revealed = null;
  if (row.hash === location.hash) show();
});
$("#tabs").onclick = ({ target }) => {
  const name = target.closest("button")?.value;
  if (name === "thread") amend({ pane: "", team: "" });
  else if (name) amend({ side: name === "calls" && name, pane: narrow.matches && "side", team: "" });
};
narrow.onchange = show;
$("#show-team").onclick = () => amend({ team: !place().team && "1" });
$("#only").onchange = ({ target }) => amend({ only: target.checked && "1" });
$("#help").onclick = () => $("#keys").showModal();
$("#new").onclick = () => {
  go({ new: "1" });
  $("#chat textarea").focus();
};

const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME) ?? "";
$("#theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, (root.dataset.theme = other === system ? "" : other));
};

for (const node of document.querySelectorAll("[data-icon]")) node.prepend(icon(node.dataset.icon));
$("#base").textContent = new URL("v1", location.href).href;
addEventListener("hashchange", show);
show();
loadChoices();
watchUpstreams();
