#!/usr/bin/env node
// Starts Codex for its ACP adapter, which takes this file as CODEX_PATH.
//
// Codex asks before each command only under the approval policy "untrusted". No setting selects that
// any more, and the adapter trusts every project. Codex's app server still takes both choices from
// its client, so this passes the JSON-RPC lines through and makes them on the way.

import { spawn } from "node:child_process";
import { existsSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join } from "node:path";
import { Transform } from "node:stream";

function codexCommand() {
  const { OWN_CODEX_PATH, CODEX_ADAPTER, PATH = "" } = process.env;
  if (OWN_CODEX_PATH) return [OWN_CODEX_PATH];
  const onPath = PATH.split(delimiter).map((folder) => join(folder, "codex-acp"));
  const adapter = CODEX_ADAPTER || onPath.find(existsSync);
  const bundled = createRequire(realpathSync(adapter)).resolve("@openai/codex/bin/codex.js");
  return [process.execPath, bundled];
}

function toCodex({ method, params }) {
  // A trusted project's rules can allow any command, and its MCP servers start unasked.
  for (const project of Object.values(params?.config?.projects ?? {})) {
    project.trust_level = "untrusted";
  }
  // The adapter's mode "read-only" then asks before all that it does. What the user allows runs
  // outside Codex's own sandbox, in which it would fail and be asked about again.
  if (method === "turn/start" && params.sandboxPolicy?.type === "readOnly") {
    params.approvalPolicy = "untrusted";
    params.sandboxPolicy = { type: "externalSandbox", networkAccess: "enabled" };
  }
}

function fromCodex({ method, params }) {
  // Its own refusal cancels the turn, and with it the calls that the user has just allowed.
  const offered = method === "item/commandExecution/requestApproval" && params.availableDecisions;
  if (offered && !offered.includes("decline")) offered.unshift("decline");
}

function editing(edit) {
  let rest = "";
  return new Transform({
    decodeStrings: false,
    transform(text, _, done) {
      const lines = text.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const line of lines.filter((line) => line.startsWith("{"))) {
        const message = JSON.parse(line);
        edit(message);
        this.push(`${JSON.stringify(message)}\n`);
      }
      done();
    },
  });
}

const [program, ...words] = codexCommand();
const codex = spawn(program, [...words, ...process.argv.slice(2)], {
  stdio: ["pipe", "pipe", "inherit"],
});
process.stdin.setEncoding("utf8").pipe(editing(toCodex)).pipe(codex.stdin);
codex.stdout.setEncoding("utf8").pipe(editing(fromCodex)).pipe(process.stdout);
process.on("SIGTERM", () => codex.kill());
codex.on("close", (status) => {
  process.exitCode = status ?? 1;
  process.stdin.destroy();
});
