// What the history rebuild changed in a reply's request.

import { get, request } from "./api.js";
import { el, fill, problem, save } from "./dom.js";
import { drawer } from "./drawer.js";
import { counted } from "./format.js";
import { drawPanel } from "./panels.js";

/** `repairs` is null if this process does not have the request. */
export function rebuildView(replyId, repairs) {
  const plain = repairs === 0 ? "Request" : "Request not kept";
  const words = repairs ? `History rebuilt: ${counted(repairs, "change")}` : plain;
  const { button, body } = drawer("rebuild", words, () => get(route).then(draw, fail));
  const route = `rebuilds/${replyId}`;
  const fail = (error) =>
    fill(body, error.status === 404 ? el("p.note", error.message) : problem(error));
  const download = (side) => {
    const fetchBody = async () =>
      save(`${side}.json`, await (await request(`${route}/${side}`)).blob());
    return el("button.plain", { onclick: () => fetchBody().catch(fail) }, `Save as ${side}`);
  };
  const draw = ({ changes, diff }) => {
    const differs = diff?.some(([sign]) => sign === "+" || sign === "-");
    const same = diff
      ? "The request went upstream as it came."
      : "The request is too large to compare here.";
    const rows = changes.map(({ kind, detail }) => [kind.replaceAll("_", " "), detail]);
    fill(
      body,
      rows.length > 0 && drawPanel({ kind: "fields", rows, shown: 10 }).node,
      differs ? drawPanel({ kind: "diff", rows: diff, shown: 60 }).node : el("p.note", same),
      el(
        "footer",
        differs && el("span", "− as received from the client, + as sent upstream"),
        el("span.actions", download("received"), download("sent")),
      ),
    );
  };
  return { button, body };
}
