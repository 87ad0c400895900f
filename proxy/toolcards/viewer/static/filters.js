// The filter bar.

import { get } from "./api.js";
import { $, el } from "./dom.js";
import { FILTERS, amend, filters } from "./place.js";

const TYPING_MS = 250;
const form = $("#filters");
let typing = null;
// Marks the step of the history that this stay in the search field has made.
let visit = Math.random();

/** Each change is a step for Back, but the letters of one search are a single step. */
function apply() {
  const typed = Boolean(typing);
  clearTimeout(typing);
  typing = null;
  const chosen = Object.fromEntries(new FormData(form));
  amend(chosen, { replace: typed && history.state?.visit === visit, visit: typed ? visit : null });
}

form.oninput = ({ target }) => {
  clearTimeout(typing);
  if (target.name === "text") typing = setTimeout(apply, TYPING_MS);
  else apply();
};
form.onsubmit = (event) => {
  event.preventDefault();
  apply();
};
form.elements.text.onfocus = () => (visit = Math.random());
addEventListener("popstate", () => {
  clearTimeout(typing);
  typing = null;
});
form.onreset = () => setTimeout(apply);

/** Adds choices to a menu, in order. `labels` are the names of some. */
export function offer(name, values, labels = new Map()) {
  const menu = form.elements[name];
  const known = new Set([...menu.options].map((option) => option.value));
  for (const value of new Set(values)) {
    if (known.has(value)) continue;
    const next = [...menu.options].slice(1).find((option) => option.value.localeCompare(value) > 0);
    menu.add(el("option", { value }, value), next);
  }
  for (const option of menu.options) option.text = labels.get(option.value) || option.text;
}

export function offerUsers(rows) {
  const names = new Map(rows.map(({ user, user_name: name }) => [user, name]));
  offer("user", [...names.keys()], names);
}

export async function loadChoices() {
  // The lists report a store that fails, and add the names that they come across.
  const { user = {}, ...names } = await get("names").catch(() => ({}));
  for (const [name, values] of Object.entries(names)) offer(name, values);
  offer("user", Object.keys(user), new Map(Object.entries(user)));
}

export function showFilters() {
  const now = filters();
  for (const name of ["tool", "model", "user"]) offer(name, [now[name]]);
  if (!typing) for (const name of FILTERS) form.elements[name].value = now[name];
  $("#clear").hidden = !Object.values(now).some(Boolean);
}
