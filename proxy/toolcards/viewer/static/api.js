// Requests to the proxy. Addresses are relative, so that the page works under a path prefix.

import { failure } from "./errors.js";

/** A linked page has its key in its address, and needs no token. */
export const access = { token: () => "", renew: null };
let hasData = false;

export async function request(route, parameters = {}, signal = undefined, method = "GET") {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  for (;;) {
    const sent = access.token();
    const headers = sent ? { authorization: `Bearer ${sent}` } : {};
    const response = await fetch(`api/${route}?${query}`, { method, headers, signal });
    hasData ||= response.ok;
    if (response.ok) return response;
    if (response.status !== 401 || !access.renew) throw await failure(response);
    if (sent === access.token()) await access.renew(hasData);
  }
}

export const get = async (...args) => (await request(...args)).json();

export const post = (route, parameters) => request(route, parameters, undefined, "POST");

export const isAdmin = () => Boolean(access.renew);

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
