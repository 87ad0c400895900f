// The team's page: what is live now, and usage. The filters for user and model apply to both.

import { revokeButton, stopButton } from "./actions.js";
import { get, pause } from "./api.js";
import { msSince } from "./clock.js";
import { $, arrange, el, fill, problem } from "./dom.js";
import { decider, duration, time, who } from "./format.js";
import { address } from "./place.js";
import { drawUsage, table } from "./usage.js";

const REST_MS = 1000;
// Processes start and end without a word to the feed.
const LOOK_MS = 3000;

const open = ({ conversation, reply_id: reply, id: card }, ...words) =>
  conversation ? el("a", { href: address({ conversation, reply, card }) }, words) : words;
const age = ({ started_at: began }) => el("span.age", { "data-since": began });
const call = (one) => open(one, one.command ? el("code", one.command) : one.summary);
const user = (one) => one.user && who(one);

const LISTS = {
  running: {
    title: "Running turns",
    User: user,
    Message: (one) => open(one, one.prompt || "(no text)"),
    Model: (one) => one.model,
    For: age,
    Action: (one) => stopButton(one.reply_id),
  },
  questions: {
    title: "Waiting questions",
    User: user,
    Call: call,
    For: age,
    Action: (one) => stopButton(one.reply_id),
  },
  processes: {
    title: "Agent processes",
    User: user,
    Agent: (one) => open(one, one.upstream),
    State: (one) => one.state,
    For: age,
  },
  grants: {
    title: "Grants",
    User: user,
    Allows: (one) => (one.covers === "command" ? call(one) : open(one, `Any call of ${one.name}`)),
    Given: (one) => [time(one.decided_at), ` ${decider(one)}`],
    Action: (one) => revokeButton(one.id),
  },
};

class Team {
  #shown = false;
  #filters = {};
  #loading = false;
  #stale = false;
  #data = null;
  #sections = new Map();

  constructor() {
    $("#days").onchange = () => this.refresh();
    $("#measure").onchange = () => this.#draw();
    setInterval(() => document.hidden || this.refresh(), LOOK_MS);
    setInterval(showAges, 1000);
  }

  show(shown, filters) {
    [this.#shown, this.#filters] = [shown, filters];
    this.#draw();
    this.refresh();
  }

  /** One load at a time, so that an older answer cannot replace a newer one. */
  async refresh() {
    this.#stale = true;
    if (this.#loading) return;
    this.#loading = true;
    while (this.#stale && this.#shown) {
      this.#stale = false;
      const days = $("#days").value;
      try {
        const [now, usage] = await Promise.all([get("now"), get("usage", { days })]);
        this.#data = { now, usage, days };
        fill($("#team-problem"));
        this.#draw();
      } catch (error) {
        fill($("#team-problem"), problem(error));
      }
      await pause(REST_MS);
    }
    this.#loading = false;
  }

  #draw() {
    if (!(this.#shown && this.#data)) return;
    const { now, usage, days } = this.#data;
    const fits = (row) =>
      ["user", "model"].every((name) => [row[name], ""].includes(this.#filters[name]));
    const lists = Object.entries(LISTS).map(([name, { title, ...columns }]) => {
      const rows = now[name].filter(fits);
      const count = `${rows.length}${now[name].length >= now.most ? "+" : ""}`;
      const content = () => (rows.length ? table(columns, rows) : el("p.note", "None."));
      return this.#section(name, rows, () => [el("h3", title, el("span", count)), content()]);
    });
    arrange($("#now"), lists);
    const shown = { ...usage, data: usage.data.filter(fits), days, measure: $("#measure").value };
    arrange($("#usage"), [this.#section("usage", shown, () => drawUsage(shown))]);
    showAges();
  }

  /** What has not changed keeps its nodes, and so the keyboard's focus. */
  #section(name, data, draw) {
    if (!this.#sections.has(name)) this.#sections.set(name, el("section", { "data-name": name }));
    const [node, drawn] = [this.#sections.get(name), JSON.stringify(data)];
    if (node.drawn === drawn) return node;
    const stops = () => [...node.querySelectorAll("a, button, summary")];
    const at = stops().indexOf(document.activeElement);
    const wasOpen = $("details", node)?.open;
    Object.assign(fill(node, draw()), { drawn });
    if (wasOpen) $("details", node)?.setAttribute("open", "");
    // Another row's button must not come under a key that is about to be pressed.
    if (at >= 0) (name === "usage" ? stops()[at] : $("#team"))?.focus({ preventScroll: true });
    return node;
  }
}

function showAges() {
  for (const node of document.querySelectorAll("#team .age")) {
    const seconds = Math.max(1, Math.floor(msSince(node.dataset.since) / 1000));
    node.textContent = duration(seconds * 1000).replace(".0 s", " s");
  }
}

export const team = new Team();
