// Keeps the live feed open, for as long as the page is visible.

import { events, pause, request } from "./api.js";
import { report } from "./status.js";

const RETRY_MS = [500, 1000, 2000, 5000];

export class Feed {
  #conversation = "";
  #stop = null;

  /** `handlers` has a function for each kind of event, and `opened` for each new connection. */
  constructor(handlers) {
    this.handlers = handlers;
    // A browser allows a host six connections, which hidden tabs would use up.
    document.addEventListener("visibilitychange", () => this.watch(this.#conversation));
  }

  watch(conversation) {
    this.#conversation = conversation;
    this.#stop?.abort();
    this.#stop = new AbortController();
    if (!document.hidden) this.#follow(conversation, this.#stop.signal);
  }

  async #follow(conversation, signal) {
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        const response = await request("feed", { conversation }, signal);
        report({ feed: "Live" });
        failures = 0;
        this.handlers.opened();
        for await (const event of events(response)) {
          if (!signal.aborted) this.handlers[event.event]?.(event);
        }
      } catch (error) {
        if (signal.aborted) return;
        console.warn("The live feed broke off.", error);
      }
      report({ feed: "Reconnecting" });
      await pause(RETRY_MS[failures] ?? RETRY_MS.at(-1));
    }
  }
}
