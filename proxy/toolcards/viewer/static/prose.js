// A stretch of a reply's text. The server parses the Markdown: see prose.py.

import { arrange, el, link, linked } from "./dom.js";

const AS_NAMED = new Set("p blockquote ul li hr table thead tbody tr em strong s".split(" "));

function draw(node, inLink = false) {
  if (typeof node === "string") return inLink ? node : linked(node);
  const [tag, attributes, ...children] = node;
  if (tag === "code") return el("code", children);
  if (tag === "pre") return el("pre", children[0].trim() && children);
  const content = children.map((child) => draw(child, inLink || tag === "a"));
  if (tag === "a") return link(attributes.href, content.length ? content : undefined) ?? content;
  if (tag === "ol") return el("ol", { start: attributes.start }, content);
  if (tag === "th" || tag === "td")
    return el(tag, { "data-align": attributes.style?.replace("text-align:", "") }, content);
  // The page's own headings take the first three levels.
  if (/^h\d$/.test(tag)) return el(tag < "h3" ? "h4" : "h5", content);
  return el(AS_NAMED.has(tag) ? tag : "span", content);
}

export class Prose {
  node = el("div.prose");
  #length = 0;
  #blocks = [];

  /** A block that has not changed keeps its node, and so the reader's selection. */
  update({ length, kept, blocks }) {
    if (length <= this.#length) return;
    this.#length = length;
    const old = this.#blocks.splice(kept);
    for (const [at, block] of blocks.entries()) {
      const key = JSON.stringify(block);
      this.#blocks.push(old[at]?.key === key ? old[at] : { key, node: draw(block) });
    }
    const nodes = this.#blocks.map(({ node }) => node);
    arrange(
      this.node,
      nodes.filter((node) => !node.matches("pre:empty")),
    );
  }
}
