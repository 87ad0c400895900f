// Holds conversations through a client library: one JSON line in, one JSON line out.
import { createInterface } from "node:readline";

const library = process.argv[2];
const warnings = [];
console.warn = console.error = (...words) => warnings.push(words.join(" "));

// The state that useChat keeps, without React.
class State {
  status = "ready";
  messages = [];
  changed = () => {};
  snapshot = structuredClone.bind(globalThis);
  pushMessage = (message) => this.replaceMessage(this.messages.length, message);
  popMessage = () => (this.messages = this.messages.slice(0, -1));
  replaceMessage = (index, message) => {
    this.messages = this.messages.toSpliced(index, 1, this.snapshot(message));
    this.changed();
  };
}

function uiPart(part) {
  if (part.type === "step-start") return [];
  if (!part.toolCallId) return [[part.type, part.text ?? part.url]];
  const name = part.toolName ?? part.type.replace("tool-", "");
  const state = { "output-available": "ok", "output-error": "failed", "output-denied": "denied" }[part.state] ?? "open";
  return [["tool", name, part.input, state, part.output ?? part.errorText ?? null]];
}

async function aiSdk({ url, headers, tools, turns }) {
  const ai = await import(library);
  const state = new State();
  const declared = tools.map(({ name, schema }) => [name, { inputSchema: schema }]);
  const body = { tools: Object.fromEntries(declared) };
  let ran;
  const chat = new (class extends ai.AbstractChat {})({
    id: "chat-1",
    state,
    transport: new ai.DefaultChatTransport({ api: `${url}/ai-sdk/chat?model=m`, headers, body }),
    sendAutomaticallyWhen: (now) =>
      ai.lastAssistantMessageIsCompleteWithToolCalls(now) ||
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(now),
    onToolCall({ toolCall: { toolName, toolCallId, input } }) {
      ran.push([toolName, input]);
      const { output, error } = tools.find(({ name }) => name === toolName);
      const outcome = error ? { state: "output-error", errorText: error } : { output };
      chat.addToolOutput({ tool: toolName, toolCallId, ...outcome });
    },
  });
  const replies = [];
  for (const { text, image, stop, answer, watch } of turns) {
    ran = [];
    const asked = [];
    const live = new Set();
    const from = state.messages.length + 1;
    const own = () => state.messages.slice(from).flatMap((m) => m.parts);
    const parts = () => own().flatMap(uiPart);
    state.changed = () => {
      for (const part of own()) if (part.preliminary) live.add(part.output);
      if (stop && parts().some(([kind]) => kind === "tool")) chat.stop();
    };
    const settled = async () => {
      do await new Promise(setImmediate);
      while (["submitted", "streaming"].includes(chat.status));
    };
    const files = image && [{ type: "file", mediaType: "image/png", url: `data:image/png;base64,${image}` }];
    await chat.sendMessage({ text, files });
    await settled();
    for (const part of answer ? own().filter((p) => p.state === "approval-requested") : []) {
      asked.push([part.toolName, part.input]);
      await chat.addToolApprovalResponse({ id: part.approval.id, approved: answer !== "no" });
      await settled();
    }
    const unclosed = own().filter((p) => p.state === "streaming");
    if (unclosed.length && !stop) warnings.push("A part was left streaming.");
    const more = { ...(answer && { asked }), ...(watch && { live: [...live], metadata: state.messages.at(-1).metadata }) };
    replies.push({ parts: parts(), ran, error: chat.error?.message ?? null, ...more });
  }
  return replies;
}

function agUiParts(messages) {
  return messages.flatMap((message) => {
    if (message.role === "tool") return [];
    const calls = (message.toolCalls ?? []).map(({ id, function: call }) => {
      const result = messages.find(({ toolCallId }) => toolCallId === id);
      const failed = result?.error || (result?.metadata?.state ?? "success") !== "success";
      const state = !result ? "open" : failed ? "failed" : "ok";
      return ["tool", call.name, JSON.parse(call.arguments), state, result?.error ?? result?.content ?? null];
    });
    const kind = message.role === "reasoning" ? "reasoning" : "text";
    return message.content === undefined ? calls : [[kind, message.content], ...calls];
  });
}

async function agUi({ url, headers, tools, turns }) {
  const { HttpAgent } = await import(library);
  const agent = new HttpAgent({ url: `${url}/ag-ui?model=m`, headers, threadId: "chat-1" });
  const declared = tools.map(({ name, schema }) => ({ name, description: "", parameters: schema }));
  const replies = [];
  for (const { text, image, stop, answer } of turns) {
    const source = { type: "data", value: image, mimeType: "image/png" };
    const content = image ? [{ type: "image", source }, { type: "text", text }] : text;
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    const from = agent.messages.length;
    const ran = [];
    const asked = [];
    let error = null;
    let resume;
    // As frontends do, this runs every call that a run leaves without a result, then runs again.
    for (let waiting = true; waiting; ) {
      let interrupts = [];
      const subscriber = {
        onRunFinishedEvent: ({ event }) => void (interrupts = event.outcome?.interrupts ?? []),
        onRunErrorEvent: ({ event }) => void (error = event.message),
        onToolCallEndEvent: () => void (stop && agent.abortRun()),
      };
      await agent.runAgent({ tools: declared, resume }, subscriber).catch((thrown) => (error = thrown.message));
      if (stop) {
        error = null;
        break;
      }
      const messages = agent.messages.slice(from);
      resume = undefined;
      if (interrupts.length) {
        const calls = messages.flatMap(({ toolCalls }) => toolCalls ?? []);
        const payload = { approved: answer !== "no", always: answer === "always" };
        resume = interrupts.map(({ id, toolCallId }) => {
          const call = calls.find((one) => one.id === toolCallId).function;
          asked.push([call.name, JSON.parse(call.arguments)]);
          return { interruptId: id, status: "resolved", payload };
        });
        continue;
      }
      const open = messages
        .flatMap(({ toolCalls }) => toolCalls ?? [])
        .filter(({ id }) => !messages.some(({ toolCallId }) => toolCallId === id));
      for (const { id, function: call } of open) {
        ran.push([call.name, JSON.parse(call.arguments)]);
        const { output = "", error } = tools.find(({ name }) => name === call.name);
        agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId: id, content: output, error });
      }
      waiting = open.length > 0;
    }
    if (error) warnings.length = 0; // the client logs a failed request
    replies.push({ parts: agUiParts(agent.messages.slice(from)), ran, error, ...(answer && { asked }) });
  }
  return replies;
}

for await (const line of createInterface({ input: process.stdin })) {
  const converse = library === "@ag-ui/client" ? agUi : aiSdk;
  const replies = await converse(JSON.parse(line)).catch((error) => void warnings.push(error.stack));
  process.stdout.write(JSON.stringify({ replies, warnings: warnings.splice(0) }) + "\n");
}
