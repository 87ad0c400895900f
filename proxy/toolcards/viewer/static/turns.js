// The one source of what the page knows about a turn.
//
// Snapshots come from the feed and from fetches, in any order, and each has a version (see
// shapes.py). The heading and each call are those of the latest version that had them.

const isBehind = (one, other) => other && (one[0] - other[0] || one[1] - other[1]) < 0;

export class Turn {
  heading = null;
  /** The id of the stored turn before it. Only the store knows that. */
  earlier = null;
  #version = null;
  #calls = [];

  get calls() {
    return this.#calls.filter(Boolean).map(({ call }) => call);
  }

  merge({ version, calls, earlier, texts, reasoning, ...heading }) {
    this.earlier = earlier ?? this.earlier;
    if (!isBehind(version, this.#version)) [this.heading, this.#version] = [heading, version];
    for (const call of calls)
      if (!isBehind(version, this.#calls[call.index]?.version))
        this.#calls[call.index] = { call, version };
  }
}
