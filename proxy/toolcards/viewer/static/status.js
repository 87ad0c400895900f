// The word at the top. "Live" needs both an open feed and an upstream that answers.

import { get, pause } from "./api.js";
import { $ } from "./dom.js";

// An upstream that dies while it is idle gives no sign, so it has to be asked.
const ASK_MS = 5000;

const known = { feed: "Connecting", upstreamDown: false };

export function report(news) {
  const { feed, upstreamDown } = Object.assign(known, news);
  const state = feed === "Live" && upstreamDown ? "Upstream down" : feed;
  const node = $("#link");
  if (node.dataset.state !== state) node.textContent = node.dataset.state = state;
}

export async function watchUpstreams() {
  for (; ; await pause(ASK_MS)) {
    if (document.hidden) continue;
    const { down } = await get("upstreams").catch(() => ({ down: [] }));
    $("#link").title = down.join(", ");
    report({ upstreamDown: down.length > 0 });
  }
}
