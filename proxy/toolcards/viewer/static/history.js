// The messages of the chat box's own conversations, for a page that has been reloaded since.

import { get } from "./api.js";

const PREFIX = "viewer_";
// The store keeps only the start of a long prompt, so the tab keeps those of this length whole.
const LONG = 1000;

export const isOwn = (conversation) => conversation.startsWith(PREFIX);

export function newConversation() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return PREFIX + [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

const storedAs = (conversation) => `toolcards-prompts-${conversation}`;
const longPrompts = (conversation) =>
  JSON.parse(sessionStorage.getItem(storedAs(conversation)) ?? "[]");

export function keepPrompt(conversation, prompt) {
  if (prompt.length < LONG) return;
  const kept = JSON.stringify([...longPrompts(conversation), prompt]);
  try {
    sessionStorage.setItem(storedAs(conversation), kept);
  } catch {} // the storage is full, and `restore` will say that the prompt is missing
}

export async function restore(conversation) {
  const long = longPrompts(conversation);
  const whole = (start) => {
    const at = long.findIndex((prompt) => prompt.startsWith(start));
    if (at >= 0) return long.splice(0, at + 1).at(-1);
    throw new Error(
      "Only the start of an earlier message is stored, so this conversation can go on only in " +
        "the tab that sent it. Start a new chat.",
    );
  };
  const { data, open } = await get("turns", { conversation });
  if (open) throw new Error("A reply is still under way here. Send this when it has ended.");
  return data.flatMap(({ prompt, prompt_cut_at, text }) => [
    { role: "user", content: prompt_cut_at ? whole(prompt) : prompt },
    { role: "assistant", content: text },
  ]);
}
