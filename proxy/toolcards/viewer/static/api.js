// Requests to the proxy. Addresses are relative, so that the page works under a path prefix.

import { $ } from "./dom.js";
import { failure } from "./errors.js";

const STORED = "toolcards-admin-token";

/** The link that `serve` shows has the token in its fragment, which must not stay in the history. */
function takeLink() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (!place.has("token")) return false;
  sessionStorage.setItem(STORED, place.get("token").replace(/[^ -~]/g, ""));
  place.delete("token");
  history.replaceState(null, "", `${location.pathname}${place.size ? `#${place}` : ""}`);
  return true;
}

takeLink();
addEventListener("hashchange", () => takeLink() && location.reload());

let token = sessionStorage.getItem(STORED) ?? "";
let asking = null;
let hasData = false;

function askForToken() {
  const dialog = $("#login");
  const form = $("form", dialog);
  asking ??= new Promise((resolve) => {
    $("[role=alert]", dialog).hidden = !token;
    dialog.onclose = () => {
      token = form.checkValidity() ? form.elements.token.value.trim() : "";
      sessionStorage.setItem(STORED, token);
      $("#sign-out").hidden = !token;
      form.reset();
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

// Loading the page anew is what clears everything that it has shown.
function signOut() {
  for (const name of Object.keys(sessionStorage))
    if (name.startsWith("toolcards-")) sessionStorage.removeItem(name);
  history.replaceState(null, "", location.pathname);
  location.reload();
}

$("#sign-out").hidden = !token;
$("#sign-out").onclick = signOut;
// Back can bring a page out of the browser's cache, with the token that it had.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted && token !== (sessionStorage.getItem(STORED) ?? "")) location.reload();
});

export async function request(route, parameters = {}, signal = undefined, method = "GET") {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  for (;;) {
    const sent = token;
    const headers = sent ? { authorization: `Bearer ${sent}` } : {};
    const response = await fetch(`api/${route}?${query}`, { method, headers, signal });
    hasData ||= response.ok;
    if (response.ok) return response;
    if (response.status !== 401) throw await failure(response);
    if (sent !== token) continue;
    if (hasData) return new Promise(signOut); // the proxy's token has changed
    await askForToken();
  }
}

export const get = async (...args) => (await request(...args)).json();

export const post = (route, parameters) => request(route, parameters, undefined, "POST");

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The objects of an event stream. EventSource cannot send a header, so it is not used. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done;) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) if (/^data: ?\{/.test(line)) yield JSON.parse(line.slice(5));
  }
}
