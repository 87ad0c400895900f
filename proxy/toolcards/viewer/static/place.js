// What the page shows is kept in the address's fragment, so that links, Reload and Back work.
//
//   conversation, reply, card   what is open, or `new` for an empty chat
//   text, tool, state, model, user   the filters
//   team                        the team's page is shown
//   only                        the calls are those of the open conversation
//   side                        `calls`, where there is room for one list only
//   pane                        `side`, where there is room for one pane only

export const FILTERS = ["text", "tool", "state", "model", "user"];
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

export function go(where, { replace = false, visit = null } = {}) {
  const to = address(where);
  const stays = replace || to === address(place());
  history[stays ? "replaceState" : "pushState"]({ visit }, "", to);
  dispatchEvent(new Event("hashchange"));
}

/** From now on, this step of the history is one that the reader comes back to. */
export const markSeen = () => history.replaceState({ ...history.state, seen: true }, "");

/** Goes to the present place with some of it changed. */
export const amend = (changes, options) => go({ ...place(), ...changes }, options);
