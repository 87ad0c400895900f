// The chat box: an ordinary client of the proxy's /v1. The feed shows what comes of it.

import { events } from "./api.js";
import { $ } from "./dom.js";
import { failure } from "./errors.js";
import { isOwn, keepPrompt, newConversation, restore } from "./history.js";
import { askForKey, authorization, chooseModel, listModels, model } from "./models.js";
import { go } from "./place.js";
import { answering } from "./questions.js";
import { thread } from "./thread.js";

// Not every way of clicking twice is counted in `detail`.
const DOUBLE_CLICK_MS = 500;
const TYPED_ANSWER = /^\s*(yes|always|no)\.?\s*$/i;
const STOPPED = new Error("Stopped before the proxy answered.");
const form = $("#chat");
const { message } = form.elements;
const chats = new Map();
let shown = chatOf("");
let lastClick = -Infinity;

/** What the box holds under one conversation. `asked` are the cards that its last reply asked for. */
function chatOf(id) {
  const blank = { draft: "", model: "", messages: null, problem: null, stop: null };
  if (!chats.has(id)) chats.set(id, { id, ...blank, asked: new Set(), caller: null, ended: null });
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

async function send(chat, contents) {
  const { signal } = chat.stop;
  // The reply that followed such an answer went only to the store.
  if (thread.answeredByAdmin(chat.asked)) chat.messages = null;
  chat.messages ??= await restore(chat.id);
  const said = contents.map((content) => ({ role: "user", content }));
  const response = await fetch("v1/chat/completions", {
    method: "POST",
    signal,
    headers: {
      "content-type": "application/json",
      "x-conversation-id": chat.id,
      ...chat.caller.authorization,
    },
    body: JSON.stringify({
      model: chat.caller.model,
      messages: [...chat.messages, ...said],
      stream: true,
    }),
  });
  if (!response.ok) throw await failure(response);
  chat.asked.clear();
  const answer = { role: "assistant", content: "" };
  chat.messages.push(...said, answer);
  keepPrompt(chat.id, contents.at(-1));
  try {
    for await (const { choices, tool_card: card } of events(response)) {
      answer.content += choices?.[0]?.delta?.content ?? "";
      if (card?.approval === "asked") chat.asked.add(card.id);
    }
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
  const [, decision] = TYPED_ANSWER.exec(content) ?? [];
  if (decision && isOwn(shown.id) && thread.newest?.questions.waiting.length) {
    draw();
    return thread.newest.questions.answer(decision.toLowerCase());
  }
  const chat = isOwn(shown.id) ? shown : Object.assign(chatOf(newConversation()), { messages: [] });
  if (chat !== shown) {
    thread.expect(chat.id);
    go({ conversation: chat.id });
  }
  chat.model = model();
  chat.caller = { model: chat.model, authorization: authorization() };
  await converse(chat, [content]).catch((error) => {
    if (error === STOPPED) return;
    chat.problem = error;
    chat.draft ||= content;
    draw();
  });
};

async function converse(chat, contents) {
  Object.assign(chat, { problem: null, stop: new AbortController() });
  const { promise, resolve } = Promise.withResolvers();
  chat.ended = promise;
  thread.follow();
  draw();
  try {
    await send(chat, contents);
  } catch (error) {
    if (chat.stop.signal.aborted) throw STOPPED;
    if (error.status === 401) askForKey();
    if (error.status >= 500) listModels();
    throw error;
  } finally {
    chat.stop = null;
    draw();
    resolve();
  }
}

// With another key or model, the proxy would not take these for answers. So `caller` stays as it is.
answering.inChat = (conversation, answers) => {
  const chat = chats.get(conversation);
  if (!answers.every(([id]) => chat?.asked.has(id))) return null;
  const contents = answers.map(([id, decision]) => `${decision} ${id}`);
  return chat.ended.then(() => converse(chat, contents));
};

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
