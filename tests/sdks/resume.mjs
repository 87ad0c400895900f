// Leaves a turn at its first call and rejoins it: node resume.mjs SDK PROXY_URL KEY MODEL PROMPT
// It prints a line when it has rejoined, and then the text and the states of the calls.
import { DefaultChatTransport, readUIMessageStream } from "ai";
import OpenAI from "openai";

const [sdk, proxy, apiKey, model, prompt] = process.argv.slice(2);

async function withAiSdk() {
  const api = `${proxy}/ai-sdk/chat?model=${model}&resumable=true`;
  const transport = new DefaultChatTransport({ api, headers: { authorization: `Bearer ${apiKey}` } });
  const [chatId, leave] = ["one chat", new AbortController()];
  const messages = [{ id: "1", role: "user", parts: [{ type: "text", text: prompt }] }];
  for await (const { type } of await transport.sendMessages({ chatId, messages, abortSignal: leave.signal }))
    if (type === "tool-input-available") break;
  leave.abort();
  const stream = await transport.reconnectToStream({ chatId });
  console.log("rejoined");
  let parts = [];
  for await (const message of readUIMessageStream({ stream, terminateOnError: true })) ({ parts } = message);
  if (await transport.reconnectToStream({ chatId })) throw new Error("It is still under way.");
  return parts.filter(({ type }) => type !== "step-start").map(({ text, output }) => text ?? output);
}

async function withOpenAi() {
  const { responses } = new OpenAI({ baseURL: `${proxy}/responses/v1`, apiKey, maxRetries: 0 });
  let [id, after] = [];
  for await (const event of responses.stream({ model, input: prompt, background: true })) {
    [id, after] = [id ?? event.response.id, event.sequence_number];
    if (event.type === "response.mcp_call.in_progress") break;
  }
  const stream = responses.stream({ response_id: id, starting_after: after });
  console.log("rejoined");
  const { output } = await stream.finalResponse();
  return output.map((item) => item.output ?? item.content[0].text);
}

console.log(JSON.stringify(await { ai: withAiSdk, openai: withOpenAi }[sdk]()));
