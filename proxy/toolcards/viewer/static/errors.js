// An error in its own words, without the JSON that an API wraps around them.

const JSON_START = /(\[\s*)?\{\s*"/;
// In order of preference. OpenRouter puts the provider's whole answer in `raw`.
const FIELDS = ["raw", "message", "msg", "detail", "error"];
// A stored error may be cut short, so the string need not end and the JSON is never parsed whole.
const STRING = String.raw`"((?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+)`;

/** A gateway quotes the JSON of the API behind it, so this unwraps as often as it can. */
export function unwrapped(text) {
  const at = text.search(JSON_START);
  if (at < 0) return text;
  for (const field of FIELDS) {
    const found = new RegExp(`"${field}"\\s*:\\s*${STRING}`).exec(text.slice(at));
    if (found) return text.slice(0, at) + unwrapped(JSON.parse(`"${found[1]}"`));
  }
  return text;
}

/** The Error for a response that is not OK. */
export async function failure(response) {
  const { status } = response;
  const text = (await response.text()).slice(0, 4000);
  const words = unwrapped(text);
  const message = words === text ? `${status} ${text.slice(0, 300)}` : words;
  return Object.assign(new Error(message), { status });
}
