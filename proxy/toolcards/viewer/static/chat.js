// The chat box: an ordinary client of the proxy's /v1. The feed shows what comes of it.

import { events } from "./api.js";
import { $ } from "./dom.js";
import { failure } from "./errors.js";
import { answering } from "./extras.js";
import { isOwn, keepPrompt, newConversation, restore } from "./history.js";
import { askForKey, authorization, chooseModel, listModels, model } from "./models.js";
import { go } from "./place.js";
import { thread } from "./thread.js";

// Not every way of clicking twice is counted in `detail`.
const DOUBLE_CLICK_MS = 500;
const form = $("#chat");
const { message } = form.elements;
const chats = new Map();
let shown = chatOf("");
let lastClick = -Infinity;

/** What the box holds under one conversation. */
function chatOf(id) {
  if (!chats.has(id))
    chats.set(id, { id, draft: "", model: "", messages: null, problem: null, stop: null });
  return chats.get(id);
}

function draw() {
  const { id, draft, problem, stop } = shown;
  if (message.value !== draft) message.value = draft;
  message.placeholder = !id || isOwn(id) ? "Send a message" : "Start a new chat";
  Object.assign($("#chat-problem"), { textContent: problem?.message ?? "", hidden: !problem });
  if ($(stop ? "#send" : "#stop") === document.activeElement) message.focus();
  $("#send").hidden = Boolean(stop);
  $("#stop").hidden = !stop;
}

async function send(chat, content) {
  const { signal } = chat.stop;
  chat.messages ??= await restore(chat.id);
  const question = { role: "user", content };
  const response = await fetch("v1/chat/completions", {
    method: "POST",
    signal,
    headers: {
      "content-type": "application/json",
      "x-conversation-id": chat.id,
      ...authorization(),
    },
    body: JSON.stringify({
      model: chat.model,
      messages: [...chat.messages, question],
      stream: true,
    }),
  });
  if (!response.ok) throw await failure(response);
  const answer = { role: "assistant", content: "" };
  chat.messages.push(question, answer);
  keepPrompt(chat.id, content);
  try {
    for await (const chunk of events(response))
      answer.content += chunk.choices?.[0]?.delta?.content ?? "";
  } catch (error) {
    // Tools may have run by now, so the message is not offered for sending again.
    if (!signal.aborted) chat.problem = error;
  }
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const content = message.value;
  if (shown.stop || !content.trim()) return;
  shown.draft = "";
  const chat = isOwn(shown.id) ? shown : Object.assign(chatOf(newConversation()), { messages: [] });
  if (chat !== shown) {
    thread.expect(chat.id);
    go({ conversation: chat.id });
  }
  await converse(chat, content).catch((error) => {
    chat.problem = error;
    chat.draft ||= content;
    draw();
  });
};

async function converse(chat, content) {
  Object.assign(chat, { model: model(), problem: null, stop: new AbortController() });
  thread.follow();
  draw();
  try {
    await send(chat, content);
  } catch (error) {
    if (chat.stop.signal.aborted) return;
    if (error.status === 401) askForKey();
    if (error.status >= 500) listModels();
    throw error;
  } finally {
    chat.stop = null;
    draw();
  }
}

answering.inChat = (conversation, answer) =>
  isOwn(conversation) ? converse(chatOf(conversation), answer) : null;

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
$("#stop").onclick = (event) => void (isSecondClick(event) || shown.stop?.abort());
shown.draft = message.value;

export const isWriting = () => Boolean(message.value);

/** Turns the box to the open conversation. */
export function showChat() {
  shown = chatOf(thread.conversation);
  if (shown.model) chooseModel(shown.model);
  draw();
}

/** One of the box's own conversations goes on with the model of its newest reply. */
export function adoptModel(name) {
  if (name && isOwn(shown.id) && !shown.model) chooseModel((shown.model = name));
}
