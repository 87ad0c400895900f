// The treatments of an opened card: one function for each kind of panel, which gives its rows.

import { el, fill, linked } from "./dom.js";
import { badge, counted } from "./format.js";
import { icon } from "./icons.js";

const TODO = {
  completed: ["success", "Done"],
  in_progress: ["active", "In progress"],
  pending: ["pending", "To do"],
};
const SIGNS = { "+": "added", "-": "removed", " ": "same", "…": "skipped" };
const TROUBLE = /^(?:E {2,}|FAILED|ERROR|Traceback|fatal:|[\w.]*(?:Error|Exception)\b|error\b)/;

const line = (...content) => el("div.line", ...content);
const gutter = (text) => el("span.gutter", text);
const source = (...content) => el("span.source", content);

const ROWS = {
  text: ({ rows }) => rows.map((text) => line(source(linked(text)))),

  error: ({ rows }) =>
    rows.map((text) => line(source(TROUBLE.test(text) ? el("b", text) : linked(text)))),

  command: ({ rows }) => rows.map((text, at) => line(gutter(at ? "" : "$"), source(text))),

  code: ({ rows }) => rows.map(([number, text]) => line(gutter(number), source(text))),

  fields: ({ rows }) =>
    rows.map(([name, value]) => line(el("span.label", name), source(linked(value)))),

  todos: ({ rows }) =>
    rows.map(([status, text, priority]) =>
      line(
        { "data-status": status },
        badge(...(Object.hasOwn(TODO, status) ? TODO[status] : ["pending", status || "To do"])),
        source(text),
        priority && el("span.aside", `${priority} priority`),
      ),
    ),

  listing: ({ rows }) =>
    rows.map(([name, isFolder, size, date]) =>
      line(
        icon(isFolder ? "folder" : "file"),
        source(name, isFolder && !name.endsWith("/") && "/"),
        el("span.aside", size),
        el("span.aside", date),
      ),
    ),

  hits: ({ rows, pattern }) =>
    rows.map(([path, number, text], at) => [
      path && path !== rows[at - 1]?.[0] && el("div.path", icon("file"), path),
      line(number !== null && gutter(number), source(marked(text, pattern))),
    ]),

  diff: ({ rows }) => {
    const partners = pair(rows);
    return rows.map(([sign, text], at) => {
      const content = source(partners.has(at) ? changed(text, rows[partners.get(at)][1]) : text);
      return el(`div.line.${SIGNS[sign]}`, gutter(sign === "-" ? "−" : sign), content);
    });
  },
};

/** The pattern is matched as plain text. A model's regular expression could hang the page. */
function marked(text, pattern) {
  if (!pattern || /https?:\/\//.test(text)) return linked(text);
  return text.split(pattern).map((part, at) => [at > 0 && el("mark", pattern), part]);
}

/** Where some lines are replaced by as many, each is set against its counterpart. */
function pair(rows) {
  const partners = new Map();
  for (const run of rows
    .map(([sign]) => sign)
    .join("")
    .matchAll(/(-+)(\+*)/g)) {
    const count = run[1].length;
    if (count !== run[2].length) continue;
    for (let at = run.index; at < run.index + count; at++)
      partners.set(at, at + count).set(at + count, at);
  }
  return partners;
}

function changed(text, other) {
  const [mine, theirs] = [text, other].map((side) => side.match(/\w+|[^]/gu) ?? []);
  const most = Math.min(mine.length, theirs.length);
  let [start, end] = [0, 0];
  while (start < most && mine[start] === theirs[start]) start++;
  while (start + end < most && mine.at(-1 - end) === theirs.at(-1 - end)) end++;
  const part = (from, to) => mine.slice(from, to).join("");
  const middle = part(start, mine.length - end);
  return start + end && middle
    ? [part(0, start), el("mark", middle), part(mine.length - end)]
    : text;
}

export function drawPanel(panel) {
  const rows = ROWS[panel.kind](panel);
  const shown = rows.length > panel.shown + 3 ? panel.shown : rows.length;
  const path = panel.path && el("div.path", icon("file"), panel.path);
  const box = el("div.rows", rows.slice(0, shown));
  const cut = panel.cut && el("p.cut-note", "This is only the start. Raw has all of it.");
  const showAll = () => {
    fill(box, rows);
    box.tabIndex = 0;
    box.focus({ preventScroll: true });
    more.replaceWith(cut || "");
  };
  const more = el(
    "button.more",
    { onclick: showAll },
    `Show ${counted(rows.length - shown, "more line")}`,
  );
  const node = el(
    "div.panel",
    { "data-kind": panel.kind },
    path,
    box,
    shown < rows.length ? more : cut,
  );
  const paint = (lines) =>
    lines.forEach((runs, at) =>
      fill(
        rows[at].lastChild,
        runs.map(([name, text]) => (name ? el(`span.token-${name}`, text) : text)),
      ),
    );
  return { node, paint };
}
