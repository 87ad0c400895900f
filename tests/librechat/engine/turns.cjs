// Runs a chat on LibreChat's engine alone: node turns.cjs ENGINE PROXY_URL PROMPT...
// A prompt in JSON is a list of parts. MODEL and KEY in the environment are used if they are set.
// It prints a JSON line for each result that the engine gets, and one for each finished turn.
const { randomUUID } = require("node:crypto");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const { ToolListChangedNotificationSchema } = require("@modelcontextprotocol/sdk/types.js");

const [engineName, proxy, ...prompts] = process.argv.slice(2);
const { GraphEvents, Run, createContentAggregator, formatAgentMessages } = require(engineName);

const { MODEL = "m", KEY = "none" } = process.env;
const SUFFIX = "_mcp_toolcards";
// In place of a prompt, this asks for the first reply again.
const REGENERATE = "(regenerate)";
const OWN_TOOL = { name: "search", parameters: { type: "object", properties: {} } };
const report = (value) => console.log(JSON.stringify(value));

async function execute(relay, { id, name, args }) {
  if (name === OWN_TOOL.name) return { toolCallId: id, status: "success", content: `Found ${args.q}` };
  const answer = await relay.callTool({ name: name.slice(0, -SUFFIX.length), arguments: args });
  const content = answer.content[0].text;
  report({ result: content });
  const images = answer.content.slice(1).map(({ mimeType, data }) => ({
    type: "image_url",
    image_url: { url: `data:${mimeType};base64,${data}` },
  }));
  return { toolCallId: id, status: "success", content, artifact: images.length ? { content: images } : undefined };
}

async function turn(relay, tools, history) {
  const { contentParts, aggregateContent } = createContentAggregator();
  const customHandlers = {
    [GraphEvents.ON_TOOL_EXECUTE]: {
      handle: (_, { toolCalls, resolve, reject }) =>
        Promise.all(toolCalls.map((call) => execute(relay, call))).then(resolve, reject),
    },
  };
  for (const step of ["RUN_STEP", "RUN_STEP_DELTA", "RUN_STEP_COMPLETED", "MESSAGE_DELTA", "REASONING_DELTA"]) {
    customHandlers[GraphEvents[`ON_${step}`]] = { handle: (event, data) => aggregateContent({ event, data }) };
  }
  const runId = randomUUID();
  const configuration = { baseURL: `${proxy}/librechat/v1`, defaultHeaders: { "X-Message-Id": runId } };
  const agent = {
    agentId: "agent",
    provider: "openAI",
    clientOptions: { model: MODEL, apiKey: KEY, streaming: true, configuration },
    toolDefinitions: tools,
  };
  const run = await Run.create({
    runId,
    graphConfig: { type: "standard", agents: [agent] },
    customHandlers,
    eagerEventToolExecution: { enabled: true },
  });
  const { messages } = formatAgentMessages(history, undefined, new Set(tools.map((tool) => tool.name)));
  let error = null;
  try {
    await run.processStream({ messages }, { version: "v2", configurable: { thread_id: "chat" } });
  } catch (thrown) {
    error = thrown.message;
  }
  report({ parts: contentParts.filter(Boolean), error });
  return contentParts.filter(Boolean);
}

async function main() {
  const relay = new Client({ name: "test", version: "0" });
  relay.setNotificationHandler(ToolListChangedNotificationSchema, () => report({ list: "changed" }));
  const requestInit = { headers: { authorization: `Bearer ${KEY}` } };
  await relay.connect(new StreamableHTTPClientTransport(new URL(`${proxy}/mcp`), { requestInit }));
  const tools = (await relay.listTools()).tools.map(({ name, description, inputSchema }) => ({
    name: name + SUFFIX,
    description,
    parameters: inputSchema,
  }));
  const history = [];
  for (const prompt of prompts) {
    if (prompt === REGENERATE) history.splice(1);
    else history.push({ role: "user", content: prompt.startsWith("[") ? JSON.parse(prompt) : prompt });
    history.push({ role: "assistant", content: await turn(relay, [...tools, OWN_TOOL], history) });
  }
  await relay.close();
}

main();
