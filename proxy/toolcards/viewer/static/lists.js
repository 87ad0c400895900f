// The two side lists: conversations and tool calls.

import { get, pause } from "./api.js";
import { $, arrange, el, fill, problem } from "./dom.js";
import { badge, callBadge, counted, duration, tile, time } from "./format.js";
import { FILTERS, address } from "./place.js";

const PAGE = 30;
// A request looks at a bounded stretch of the store, so a rare match can take several.
const REQUESTS_PER_STEP = 5;
const REFRESH_MS = 400;

class List {
  items = [];
  onload = () => {};
  #query = {};
  #rows = new Map();
  #next = null;
  #steps = 1;
  #stop = new AbortController();
  #refreshing = false;
  #stale = false;

  constructor(route, draw, nothing) {
    Object.assign(this, { route, draw, nothing });
    this.list = $(`#${route} ul`);
    this.footer = $(`#${route} footer`);
    this.more = el("button", { onclick: () => this.#load(this.items, this.#next, 1, true) });
  }

  search(query) {
    if (JSON.stringify(query) === JSON.stringify(this.#query)) return;
    this.#query = query;
    this.#steps = 1;
    this.more.remove();
    this.#load([], null, 1);
  }

  /** Reloads what is shown. The slower that is, the longer it waits before the next time. */
  async refresh() {
    this.#stale = true;
    if (this.#refreshing) return;
    this.#refreshing = true;
    while (this.#stale) {
      const began = performance.now();
      if (!this.list.ariaBusy) {
        this.#stale = false;
        await this.#load([], null, this.#steps);
      }
      await pause(Math.min(10_000, Math.max(REFRESH_MS, 4 * (performance.now() - began))));
    }
    this.#refreshing = false;
  }

  async #load(kept, cursor, steps, further = false) {
    this.#stop.abort();
    const { signal } = (this.#stop = new AbortController());
    const found = new Map(kept.map((item) => [item.id, item]));
    const wanted = found.size + steps * PAGE;
    this.list.ariaBusy = "true";
    try {
      for (let asked = 0; asked < steps * REQUESTS_PER_STEP && found.size < wanted; asked++) {
        const page = await get(this.route, { ...this.#query, cursor, limit: PAGE }, signal);
        for (const item of page.data) if (!found.has(item.id)) found.set(item.id, item);
        if (!(cursor = page.next)) break;
      }
      this.items = [...found.values()];
      this.#next = cursor;
      this.#steps += further;
      this.#show();
      this.onload();
    } catch (error) {
      if (signal.aborted) return;
      fill(this.footer, problem(error));
      if (error.status !== 400) pause(3000).then(() => this.refresh());
    }
    this.list.ariaBusy = null;
  }

  #show() {
    const old = this.#rows;
    this.#rows = new Map();
    for (const item of this.items) {
      const row = old.get(item.id) ?? el("li", el("a.row", { "data-id": item.id }));
      const { where, content } = this.draw(item);
      row.where = where;
      // Redrawing between the press and the release of a click would lose the click.
      const drawn = JSON.stringify(item);
      if (row.drawn !== drawn) fill(row.firstChild, content);
      row.drawn = drawn;
      this.#rows.set(item.id, row);
    }
    arrange(this.list, [...this.#rows.values()]);
    const filtered = FILTERS.some((name) => this.#query[name]);
    const words = filtered ? `Nothing ${this.#next ? "recent " : ""}matches.` : this.nothing;
    this.more.textContent = filtered ? "Search further back" : "Show older";
    arrange(
      this.footer,
      [!this.items.length && el("p", words), this.#next && this.more].filter(Boolean),
    );
  }

  /** Brings the rows in line with the address. */
  mark(id) {
    for (const [key, row] of this.#rows) {
      row.firstChild.href = address(row.where);
      row.firstChild.ariaCurrent = key === id ? "true" : null;
    }
  }
}

const ENDINGS = { open: ["running", "Live"], error: ["error"], interrupted: ["interrupted"] };

function drawConversation(one) {
  const calls = one.more_calls
    ? `${one.calls.toLocaleString()}+ calls`
    : counted(one.calls, "call");
  const asks = one.state === "done" && one.waiting;
  const ending = asks ? ["asked", "Waiting"] : ENDINGS[one.state];
  const content = [
    el("span.name", { title: one.title }, one.title || one.id),
    time(one.started_at),
    el(
      "span.facts",
      el("span.cut", one.model),
      one.calls > 0 && el("span", calls),
      one.failed > 0 && !ending && el("span.failed", `${one.failed} failed`),
      ending && badge(...ending),
    ),
  ];
  return { where: { conversation: one.id, reply: one.hit }, content };
}

function drawCall(call) {
  const content = [
    tile(call.category),
    el("span.name", { title: call.summary }, call.summary),
    callBadge(call),
    el(
      "span.facts",
      el("span.cut", call.name),
      time(call.started_at),
      call.duration_ms != null && el("span", duration(call.duration_ms)),
    ),
  ];
  return {
    where: { conversation: call.conversation, reply: call.reply_id, card: call.id },
    content,
  };
}

export const conversations = new List("conversations", drawConversation, "No conversations yet.");
export const calls = new List("calls", drawCall, "No tool calls yet.");
