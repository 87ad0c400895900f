// The images and files of a result. An address is only ever a link, and data only an image or a
// download. None of the three can run script.

import { get } from "./api.js";
import { el, fill, link, problem, save } from "./dom.js";
import { size } from "./format.js";
import { icon } from "./icons.js";

// They can be megabytes each, so they are fetched when they come near the screen.
const nearby = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && load(entry.target)),
  { root: document.querySelector("#scroller"), rootMargin: "1500px" },
);

export function filesOf(id) {
  const node = el("div.files", { "data-id": id }, el("p.file", "Loading…"));
  nearby.observe(node);
  return node;
}

async function load(node) {
  nearby.unobserve(node);
  try {
    fill(node, (await get(`calls/${node.dataset.id}`)).card.attachments.map(draw));
  } catch (error) {
    fill(node, problem(error));
  }
}

function hostOf(url) {
  const host = URL.parse(url)?.host ?? "not an address";
  return host === location.host ? "" : host;
}

function draw({ name, media_type: type, url }) {
  const label = name || type || "File";
  const line = (...parts) => el("p.file", icon("file"), parts);
  if (!url) return line(label, el("span", "not kept: too large, or a path on the backend"));
  if (!url.startsWith("data:"))
    return line(link(url, label) ?? label, el("span", hostOf(url)));
  const bytes = decoded(url);
  if (!bytes) return line(label, el("span", "its data is not valid"));
  const onclick = () => save(name || `attachment${extension(url)}`, bytes);
  const button = el("button.plain", { onclick, "aria-label": `Save ${label}` }, "Save");
  const caption = line(label, el("span", size(bytes.length)), button);
  return /^data:image\//i.test(url) ? el("figure", picture(url, label), caption) : caption;
}

function extension(url) {
  const [, subtype] = /^data:\w+\/([a-z0-9]+)/i.exec(url) ?? [];
  return subtype ? `.${{ jpeg: "jpg", plain: "txt", octet: "bin" }[subtype] ?? subtype}` : "";
}

function picture(url, label) {
  const onclick = () => (button.ariaPressed = String(button.ariaPressed !== "true"));
  const onerror = () => button.replaceWith(el("p.file", el("span", "This image cannot be shown.")));
  // An SVG with only a viewBox has no size of its own, and shrinks to nothing.
  const onload = () => image.clientWidth <= 24 && image.naturalWidth > 24 && (image.width = 240);
  const image = el("img", { src: url, alt: label, onerror, onload });
  const button = el("button.zoom", { onclick, "aria-pressed": "false", title: "Enlarge" }, image);
  return button;
}

/** The bytes of a data URL, or null. The page's policy does not let it fetch one. */
function decoded(url) {
  const comma = url.indexOf(",");
  if (comma < 0) return null;
  const [head, data] = [url.slice(0, comma), url.slice(comma + 1)];
  const unescaped = (text) =>
    text.replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  try {
    const ascii = data.replace(/[^\0-\x7f]+/g, encodeURIComponent);
    const binary = /;base64$/i.test(head) ? atob(unescaped(ascii)) : unescaped(ascii);
    const bytes = new Uint8Array(binary.length);
    for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
    return bytes;
  } catch {
    return null;
  }
}
