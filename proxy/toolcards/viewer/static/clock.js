// The proxy's time. A browser's own clock can be minutes off, and would make up a silence.

let ahead = 0;

export function setClock(stamp) {
  ahead = Date.parse(stamp) - Date.now();
}

export const msSince = (stamp) => Date.now() + ahead - Date.parse(stamp);
