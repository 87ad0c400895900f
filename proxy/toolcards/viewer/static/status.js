// The word at the top. "Live" needs both an open feed and an upstream that answers.

import { $ } from "./dom.js";

const known = { feed: "Connecting", upstreamDown: false };

export function report(news) {
  const { feed, upstreamDown } = Object.assign(known, news);
  const state = feed === "Live" && upstreamDown ? "Upstream down" : feed;
  const node = $("#link");
  if (node.dataset.state !== state) node.textContent = node.dataset.state = state;
}
