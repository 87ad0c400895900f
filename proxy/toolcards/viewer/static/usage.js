// Totals by user, model and day, and their chart. Days are in UTC, as the limits are.

import { el } from "./dom.js";
import { counted, who } from "./format.js";
import { address } from "./place.js";

const DAY_MS = 86_400_000;
const COUNTS = ["turns", "calls", "input_tokens", "output_tokens", "incomplete"];
const COLOURED = 5;
const DATE = new Intl.DateTimeFormat([], { month: "short", day: "numeric", timeZone: "UTC" });
const SHORT = new Intl.NumberFormat([], { notation: "compact" });

const dateOf = (day) => DATE.format(day * DAY_MS);

/** `columns` has a function for each heading. */
export function table(columns, rows) {
  const heads = Object.keys(columns).map((name) => el("th", { scope: "col" }, name));
  const cells = (row) =>
    Object.entries(columns).map(([name, cell]) => el("td", { "data-name": name }, cell(row)));
  const body = rows.map((row) => el("tr", cells(row)));
  return el("table", el("thead", el("tr", heads)), el("tbody", body));
}

function totalsBy(key, rows) {
  return [...Map.groupBy(rows, (row) => row[key]).values()].map((group) => {
    const sum = (name) => group.reduce((total, row) => total + row[name], 0);
    const sums = Object.fromEntries(COUNTS.map((name) => [name, sum(name)]));
    const name = group.findLast((row) => row.user_name)?.user_name ?? "";
    return { ...group[0], ...sums, user_name: name, tokens: sums.input_tokens + sums.output_tokens };
  });
}

function tokens(name) {
  return ({ [name]: count, incomplete }) => {
    const title = incomplete && `${counted(incomplete, "request")} reported only some, or none`;
    return el("span", { title: title || null }, incomplete ? "≥ " : "", count.toLocaleString());
  };
}

const FIGURES = {
  Turns: ({ turns }) => turns.toLocaleString(),
  Calls: ({ calls }) => calls.toLocaleString(),
  "Tokens in": tokens("input_tokens"),
  "Tokens out": tokens("output_tokens"),
};

export function drawUsage({ data, days, measure, today, turns, tokens: most }) {
  if (!data.length) return el("p.note", "Nothing was used in this time.");
  const largestFirst = (rows) => rows.sort((a, b) => b[measure] - a[measure]);
  const [users, models] = ["user", "model"].map((key) => largestFirst(totalsBy(key, data)));
  const filter = (name, row, words) => el("a", { href: address({ [name]: row[name] }) }, words);
  const limits = [
    turns > 0 && `${counted(turns, "turn")} at once`,
    most > 0 && `${counted(most, "token")} a day`,
  ].filter(Boolean);
  const byDay = table({ Day: ({ day }) => dateOf(day), ...FIGURES }, totalsBy("day", data).reverse());
  return [
    chart(data, users, measure, today - days + 1, today),
    data.some((row) => row.incomplete) &&
      el("p.note", "≥ marks a total that is incomplete, because a backend reported only a part."),
    limits.length > 0 && el("p.note", `Each user may have ${limits.join(" and ")}.`),
    el("h3", "By user"),
    table({ User: (row) => filter("user", row, who(row)), ...FIGURES }, users),
    el("h3", "By model"),
    table({ Model: (row) => filter("model", row, row.model), ...FIGURES }, models),
    el("details", el("summary", "By day"), byDay),
  ];
}

/** A bar for each day, with a colour for each of the largest users. */
function chart(data, users, measure, first, last) {
  const named = users.slice(0, COLOURED);
  const colourOf = ({ user }) => named.findIndex((one) => one.user === user) + 1;
  const byDay = Map.groupBy(data, (row) => row.day);
  const top = Math.max(1, ...totalsBy("day", data).map((total) => total[measure]));
  const bars = Array.from({ length: last - first + 1 }, (_, at) => {
    const rows = (byDay.get(first + at) ?? []).map((row) => ({ ...row, colour: colourOf(row) }));
    const parts = totalsBy("colour", rows).sort((a, b) => (a.colour || 9) - (b.colour || 9));
    const sum = parts.reduce((total, part) => total + part[measure], 0);
    const pieces = parts.map((part) => {
      const piece = el("i", { "data-colour": part.colour });
      piece.style.height = `${(100 * part[measure]) / top}%`;
      return piece;
    });
    return el("div", { title: `${dateOf(first + at)}: ${sum.toLocaleString()} ${measure}` }, pieces);
  });
  const key = (colour, words) => el("li", el("i", { "data-colour": colour }), words);
  const label = `${measure} on each day. The table “By day” has the figures.`;
  return el(
    "figure.chart",
    el("span.top", `${SHORT.format(top)} ${measure}`),
    el("div.bars", { role: "img", "aria-label": label }, bars),
    el("p.axis", el("span", dateOf(first)), el("span", `${dateOf(last)} (UTC)`)),
    el(
      "ul.legend",
      named.map((user, at) => key(at + 1, who(user))),
      users.length > COLOURED && key(0, "Others"),
    ),
  );
}
