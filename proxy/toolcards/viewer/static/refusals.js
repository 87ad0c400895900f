// The requests that the proxy itself turned away.

import { get } from "./api.js";
import { $, el, fill } from "./dom.js";
import { counted, time } from "./format.js";

const button = $("#show-refusals");
button.onclick = () => $("#refusals").showModal();

export async function loadRefusals() {
  const { data } = await get("refusals").catch(() => ({})); // the header says when the proxy is down
  if (!data) return;
  const count = data.reduce((sum, { times }) => sum + times, 0);
  button.hidden = !count;
  $("span", button).textContent = `${counted(count, "request")} turned away`;
  fill($("#refusals ul"), data.map(draw));
}

function draw({ status, code, message, path, model, times, at }) {
  const facts = [path, model, times > 1 && `${times} times`].filter(Boolean);
  return el(
    "li",
    el(
      "p.facts",
      el("b", `${status} ${code}`),
      time(at),
      facts.map((fact) => el("span", fact)),
    ),
    el("p", message),
  );
}
