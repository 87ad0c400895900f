// The chat box: an ordinary client of the proxy's /v1. The feed shows what comes of it.

import { post } from "./api.js";
import { $ } from "./dom.js";
import { failure } from "./errors.js";
import { askForKey, authorization, chooseModel, listModels, model } from "./models.js";
import { go } from "./place.js";
import { thread } from "./thread.js";

const PREFIX = "viewer_";
// Not every way of clicking twice is counted in `detail`.
const DOUBLE_CLICK_MS = 500;
const form = $("#chat");
const { message } = form.elements;
const chats = new Map();
let shown = chatOf("");
let lastClick = -Infinity;

const isOwn = (conversation) => conversation.startsWith(PREFIX);

function newConversation() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return PREFIX + [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** What the box holds under one conversation. */
function chatOf(id) {
  if (!chats.has(id)) chats.set(id, { id, draft: "", model: "", problem: null, stop: null });
  return chats.get(id);
}

/** The id of the turn that is under way in the box's conversation, whoever began or resumed it. */
function running() {
  const heading = isOwn(shown.id) && thread.newest?.heading;
  return heading?.state === "open" ? heading.id : null;
}

function draw() {
  const { id, draft, problem } = shown;
  const isBusy = Boolean(shown.stop || running());
  if (message.value !== draft) message.value = draft;
  message.placeholder = !id || isOwn(id) ? "Send a message" : "Start a new chat";
  Object.assign($("#chat-problem"), { textContent: problem?.message ?? "", hidden: !problem });
  if ($(isBusy ? "#send" : "#stop") === document.activeElement) message.focus();
  $("#send").hidden = isBusy;
  $("#stop").hidden = !isBusy;
}

/** The proxy has the history, so this sends only the message and the turn on screen before it. */
async function send(chat, content, previous) {
  const { signal } = chat.stop;
  const response = await fetch("v1/chat/completions", {
    method: "POST",
    signal,
    headers: {
      "content-type": "application/json",
      "x-conversation-id": chat.id,
      ...(previous && { "x-previous-reply-id": previous }),
      ...authorization(),
    },
    body: JSON.stringify({ model: chat.model, messages: [{ role: "user", content }], stream: true }),
  });
  if (!response.ok) throw await failure(response);
  // Tools may have run by now, so the message is not offered for sending again.
  await response.body.pipeTo(new WritableStream()).catch((error) => {
    if (!signal.aborted) chat.problem = error;
  });
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const content = message.value;
  if (shown.stop || running() || !content.trim()) return;
  shown.draft = "";
  const chat = isOwn(shown.id) ? shown : chatOf(newConversation());
  Object.assign(chat, { model: model(), problem: null, stop: new AbortController() });
  if (chat !== shown) {
    thread.expect(chat.id);
    go({ conversation: chat.id });
  }
  thread.follow();
  draw();
  try {
    await thread.opened;
    await send(chat, content, thread.lastAnswered?.heading.id);
  } catch (error) {
    if (error.status === 401) askForKey();
    if (error.status >= 500) listModels();
    if (!chat.stop.signal.aborted) {
      chat.problem = error;
      chat.draft ||= content;
    }
  }
  // The next message must follow this turn, even if the feed is behind.
  if (thread.conversation === chat.id) await thread.load();
  chat.stop = null;
  draw();
};

function stop() {
  const chat = shown;
  if (chat.stop) return chat.stop.abort();
  post(`replies/${running()}/stop`).catch((error) => {
    chat.problem = error;
    draw();
  });
}

/** Send and Stop take each other's place, so the second click of a double click is for neither. */
function isSecondClick({ detail, timeStamp }) {
  const soon = timeStamp - lastClick < DOUBLE_CLICK_MS;
  lastClick = timeStamp;
  return detail > 1 || soon;
}

message.oninput = () => (shown.draft = message.value);
message.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) form.requestSubmit();
};
for (const name of ["listed", "typed"]) form.elements[name].oninput = () => (shown.model = model());
$("#send").onclick = (event) => !isSecondClick(event);
$("#stop").onclick = (event) => void (isSecondClick(event) || stop());
shown.draft = message.value;

export const isWriting = () => Boolean(message.value);

/** Turns the box to the open conversation. */
export function showChat() {
  shown = chatOf(thread.conversation);
  if (shown.model) chooseModel(shown.model);
  draw();
}

/** One of the box's own conversations goes on with the model of its newest reply. */
export function adopt(newest) {
  if (newest && shown.id === thread.conversation && isOwn(shown.id) && !shown.model)
    chooseModel((shown.model = newest.model));
  draw();
}
