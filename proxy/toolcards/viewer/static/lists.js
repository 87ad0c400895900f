// The two side lists: conversations and tool calls.

import { get, pause } from "./api.js";
import { $, arrange, el, fill, problem } from "./dom.js";
import { badge, callBadge, counted, decider, duration, tile, time, who } from "./format.js";
import { FILTERS, address } from "./place.js";

const PAGE = 30;
// A request looks at a bounded stretch of the store, so a rare match can take several.
const REQUESTS_PER_STEP = 20;
const MOST_REQUESTS = 200;
const REFRESH_MS = 400;

class List {
  items = [];
  onload = () => {};
  #query = {};
  #rows = new Map();
  #next = null;
  #stop = new AbortController();
  #refreshing = false;
  #stale = false;
  #isRefresh = false;
  // The cursor down to which the reader has asked for older rows. 0 stands for the very end.
  #oldest = null;

  constructor(route, draw, nothing) {
    Object.assign(this, { route, draw, nothing });
    this.list = $(`#${route} ul`);
    this.footer = $(`#${route} footer`);
    this.more = el("button", { onclick: () => this.#load(this.items, this.#next) });
    this.scroller = $(`#${route} .scroll`);
    this.scroller.addEventListener("scroll", () => this.#keepPlace());
  }

  search(query) {
    if (JSON.stringify(query) === JSON.stringify(this.#query)) return;
    this.#query = query;
    this.more.remove();
    // Reload and Back come to where the reader was. A filter that is new begins at the top.
    const { oldest, top = 0 } = JSON.parse(sessionStorage.getItem(this.#placeKey) ?? "{}");
    const isReturn = history.state?.seen;
    this.#load([], null, isReturn ? oldest : null, isReturn ? top : 0);
  }

  get #placeKey() {
    return `toolcards-place-${this.route}-${JSON.stringify(this.#query)}`;
  }

  #keepPlace() {
    if (this.list.ariaBusy && !this.#isRefresh) return;
    const place = { oldest: this.#oldest, top: this.scroller.scrollTop };
    sessionStorage.setItem(this.#placeKey, JSON.stringify(place));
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
        await this.#load([], null, this.#oldest);
      }
      await pause(Math.min(10_000, Math.max(REFRESH_MS, 4 * (performance.now() - began))));
    }
    this.#refreshing = false;
  }

  /** It loads a page after `cursor`, and then all down to `oldest`. With `top` it scrolls there. */
  async #load(kept, cursor, oldest = null, top = null) {
    this.#stop.abort();
    const { signal } = (this.#stop = new AbortController());
    const found = new Map(kept.map((item) => [item.id, item]));
    const wanted = found.size + PAGE;
    const isFurther = Boolean(cursor);
    this.#isRefresh = top === null;
    this.list.ariaBusy = "true";
    try {
      for (let asked = 0; asked < MOST_REQUESTS; asked++) {
        const page = await get(this.route, { ...this.#query, cursor, limit: PAGE }, signal);
        for (const item of page.data) if (!found.has(item.id)) found.set(item.id, item);
        if (!(cursor = page.next)) break;
        const hasPage = found.size >= wanted || asked + 1 >= REQUESTS_PER_STEP;
        if (hasPage && (oldest == null || Number(cursor) <= oldest)) break;
      }
      this.items = [...found.values()];
      this.#next = cursor;
      this.#oldest = isFurther ? Number(cursor ?? 0) : oldest;
      this.#show();
      if (top !== null) this.scroller.scrollTop = top;
      this.#isRefresh = true;
      this.#keepPlace();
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

const ENDINGS = {
  open: ["running", "Live"],
  waiting: ["asked", "Waiting"],
  error: ["error"],
  interrupted: ["interrupted"],
};

// A row has no room for a key's hash, which says little.
const isNamed = ({ user, user_name: name }) => Boolean(name) || !user.startsWith("key:");

function drawConversation(one) {
  const calls = one.more_calls
    ? `${one.calls.toLocaleString()}+ calls`
    : counted(one.calls, "call");
  const ending = ENDINGS[one.state];
  const content = [
    el("span.name", { title: one.title }, one.title || one.id),
    time(one.started_at),
    el(
      "span.facts",
      isNamed(one) && el("span.cut", who(one)),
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
    el("span.name", { title: call.summary }, call.command ? el("code", call.command) : call.summary),
    callBadge(call),
    el(
      "span.facts",
      isNamed(call) && el("span.cut", who(call)),
      el("span.cut", call.approval === "allowed" ? `allowed ${decider(call)}` : call.name),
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
