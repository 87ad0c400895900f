// What the page shows is kept in the address's fragment, so that links, Reload and Back work.
//
//   conversation, reply, card   what is open, or `new` for an empty chat
//   text, tool, state, model    the filters
//   only                        the calls are those of the open conversation
//   side                        `calls`, where there is room for one list only
//   pane                        `side`, where there is room for one pane only

export const FILTERS = ["text", "tool", "state", "model"];
const LASTING = [...FILTERS, "only", "side"];

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function pick(names) {
  const now = place();
  return Object.fromEntries(names.map((name) => [name, now[name] ?? ""]));
}

export const filters = () => pick(FILTERS);

/** An address with the lists as they are. */
export function address(where) {
  const entries = Object.entries({ ...pick(LASTING), ...where }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}

export function go(where, { replace = false, state = null } = {}) {
  const to = address(where);
  const stays = replace || to === address(place());
  history[stays ? "replaceState" : "pushState"](state, "", to);
  dispatchEvent(new Event("hashchange"));
}

/** Goes to the present place with some of it changed. */
export const amend = (changes, options) => go({ ...place(), ...changes }, options);
