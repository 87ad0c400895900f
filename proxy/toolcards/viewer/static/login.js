// The admin token: where it comes from, and what happens when the proxy refuses it.

import { access } from "./api.js";
import { $ } from "./dom.js";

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

access.token = () => token;
// A page that has had data and is then refused shows what a changed token no longer allows.
access.renew = (hasData) => (hasData ? new Promise(signOut) : askForToken());
