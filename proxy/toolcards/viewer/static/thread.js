// The open conversation.

import { get } from "./api.js";
import { $, arrange, el, problem } from "./dom.js";
import { Reply } from "./reply.js";

const NEAR_END_PX = 40;

class Thread {
  conversation = null;
  newest = null;
  /** Resolves when the conversation's newest page has been fetched. */
  opened = null;
  onchange = () => {};
  // Null if the proxy does not know the conversation, and undefined until it has answered.
  #title = undefined;
  #expected = new Set();
  #target = null;
  #replies = new Map();
  #gaps = new Map();
  #expanded = false;
  #following = true;
  #problem = null;
  #scroller = $("#scroller");
  #list = $("#replies");

  constructor() {
    const scroller = this.#scroller;
    let top = 0;
    scroller.addEventListener("scroll", () => {
      const atEnd =
        scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
      if (atEnd || scroller.scrollTop < top) this.#following = atEnd;
      top = scroller.scrollTop;
    });
    // Whoever opens a card is reading it, and the page must hold still.
    this.#list.addEventListener("click", ({ target }) => target.closest(".choices, .action") || this.hold());
    const follow = new ResizeObserver(
      () => this.#following && scroller.scrollTo(0, scroller.scrollHeight),
    );
    follow.observe(this.#list);
    follow.observe(scroller);
    $("#expand").onclick = () => this.toggleAll();
  }

  hold() {
    this.#following = false;
  }

  follow() {
    this.#following = true;
  }

  /** Names a conversation that is about to begin, and so is not missing. */
  expect(conversation) {
    this.#expected.add(conversation);
  }

  open(conversation) {
    this.conversation = conversation;
    this.#replies = new Map();
    this.#gaps.clear();
    this.#problem = null;
    this.#setExpanded(false);
    this.#following = true;
    this.#title = undefined;
    this.#draw();
    this.opened = this.load();
  }

  /** Fetches the page of replies that ends with `until`, or the newest. */
  async load(until = "") {
    const replies = this.#replies;
    if (!this.conversation) return;
    let [page, failed] = [{ data: [] }, null];
    try {
      page = await get("replies", { conversation: this.conversation, until });
    } catch (error) {
      failed = problem(error);
    }
    if (replies !== this.#replies) return;
    this.#problem = failed;
    if (!failed) this.#title = page.title;
    this.merge(...page.data);
  }

  merge(...updates) {
    if (updates.length) this.#problem = null;
    for (const update of updates) {
      if (!this.#replies.has(update.id)) this.#replies.set(update.id, new Reply());
      this.#replies.get(update.id).update(update, this.#expanded);
    }
    this.#draw();
  }

  /** The newest reply that got anything from its backend. */
  get lastAnswered() {
    return this.#sorted().findLast(({ heading }) => heading.first_byte_ms != null) ?? null;
  }

  drop(id) {
    this.#replies.delete(id);
    this.#draw();
  }

  /** Such a reply may have died with its process. If it still streams, the feed brings it again. */
  dropUnstored() {
    for (const [id, reply] of this.#replies)
      if (reply.heading.state === "open" && !reply.cards.length) this.drop(id);
  }

  /** Scrolls to a reply, or to a card in it, however far back that is. */
  async reveal(replyId, cardId) {
    const target = (this.#target = {});
    $(".reply[aria-current]")?.removeAttribute("aria-current");
    $("#lost").hidden = true;
    if (!(replyId || cardId)) return;
    const find = () => {
      const reply = this.#replies.get(replyId);
      return cardId ? reply?.cards.find((card) => card?.call.id === cardId) : reply;
    };
    await this.opened;
    replyId ||= (await get(`calls/${cardId}`).catch(() => null))?.card.reply_id;
    if (!find()) await this.load(replyId);
    if (target !== this.#target) return;
    const node = find()?.node;
    if (!node) {
      $("#lost").hidden = Boolean(this.#problem) || !this.#replies.size;
      return;
    }
    this.hold();
    if (cardId) node.open = true;
    else node.ariaCurrent = "true";
    // A search can open its first hit while the user is still typing.
    if (!document.activeElement.matches("#filters *"))
      (cardId ? node.firstChild : node).focus({ preventScroll: true });
    node.scrollIntoView({ block: "start" });
  }

  toggleAll() {
    this.hold();
    this.#setExpanded(!this.#expanded);
    for (const node of this.#list.querySelectorAll(".card")) node.open = this.#expanded;
  }

  #setExpanded(expanded) {
    this.#expanded = expanded;
    $("#expand span").textContent = expanded ? "Collapse all" : "Expand all";
  }

  #sorted() {
    const started = (reply) => reply.heading.started_at + reply.heading.id;
    return [...this.#replies.values()].sort((a, b) => (started(a) < started(b) ? -1 : 1));
  }

  #draw() {
    const replies = this.#sorted();
    const nodes = replies.flatMap((reply) => [this.#gapBefore(reply), reply.node]);
    arrange(this.#list, [...nodes, this.#problem].filter(Boolean));
    const fresh = !this.conversation || this.#expected.has(this.conversation);
    const missing = !fresh && !replies.length && this.#title === null;
    const first = replies[0]?.earlier ? "" : replies[0]?.heading.prompt;
    const title = this.#title || first || (fresh ? "New chat" : this.conversation);
    Object.assign($("#title"), { textContent: title, title: this.conversation });
    $("#welcome").hidden = Boolean(this.conversation);
    $("#missing").hidden = !missing;
    this.newest = replies.at(-1) ?? null;
    this.onchange();
    $("#expand").hidden = !replies.some((reply) => reply.cards.length);
  }

  #gapBefore(reply) {
    const { earlier } = reply;
    if (!earlier || this.#replies.has(earlier)) return null;
    const onclick = async () => {
      const before = reply.node.getBoundingClientRect().top;
      await this.load(earlier);
      this.#scroller.scrollBy(0, reply.node.getBoundingClientRect().top - before);
    };
    if (!this.#gaps.has(earlier))
      this.#gaps.set(earlier, el("button.gap", { onclick }, "Show earlier replies"));
    return this.#gaps.get(earlier);
  }
}

export const thread = new Thread();
