// Line icons on a grid of 16.

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";
const ONWARD = `${RING}M5 8h6M8.75 5.5L11 8l-2.25 2.5`;
const PATHS = {
  file: "M9 1.75H3.5v12.5h9v-9zM9 1.75v3.5h3.5M6 8.5h4M6 11h4",
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5 4.75 4.75 0 0 0 0-9.5zM10.5 10.5l3.5 3.5",
  command: "M2.5 4l4 4-4 4M8.5 12.5h5",
  web: `${RING}M2 8h12M8 1.75c-3.3 3.5-3.3 9 0 12.5 3.3-3.5 3.3-9 0-12.5`,
  task: "M2 4.5l1.5 1.5L6 3M2 11l1.5 1.5L6 9.5M9 4.75h5M9 11.25h5",
  notebook: "M3.75 1.75h9.5v12.5h-9.5zM2 5h3M2 8h3M2 11h3M7.75 5.25h3",
  other: "M8 1.75l5.5 3v6.5l-5.5 3-5.5-3v-6.5zM2.5 4.75l5.5 3 5.5-3M8 7.75v6.5",
  folder: "M1.75 3h4.25l1.5 2h6.75v8H1.75z",
  pending: RING,
  running: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  success: `${RING}M5.25 8.25l2 2 3.5-4.25`,
  error: `${RING}M5.75 5.75l4.5 4.5M10.25 5.75l-4.5 4.5`,
  interrupted: `${RING}M6.5 5.75v4.5M9.5 5.75v4.5`,
  ended: `${RING}M5.25 8h5.5`,
  asked: `${RING}M6.25 6.5a1.75 1.75 0 1 1 2.6 1.5c-.55.3-.85.6-.85 1.1M8 11.25v.05`,
  refused: `${RING}M3.6 3.6l8.8 8.8`,
  warning: `${RING}M8 4.75v3.75M8 11.1v.05`,
  allowed: ONWARD,
  active: ONWARD,
  chevron: "M6 4l4 4-4 4",
  unfold: "M5 5.5l3-3 3 3M5 10.5l3 3 3-3",
  plus: "M8 3v10M3 8h10",
  list: "M2.5 4h11M2.5 8h11M2.5 12h7",
  chat: "M2 3h12v8.25H7.5L4.5 14v-2.75H2z",
  chart: "M2 13.75h12M4 11.5V8M8 11.5V2.5M12 11.5V5.5",
  key: "M5 8a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM7.25 8.75L13.5 2.5M11.5 4.5l2 2",
  leave: "M6.5 2.25h-4v11.5h4M6 8h8M11 5l3 3-3 3",
  theme: `${RING}M8 1.75v12.5M8 5h5.25M8 8h6M8 11h5.25`,
  keyboard: "M1.5 3.75h13v8.5h-13zM4.5 6.5h.1M8 6.5h.1M11.5 6.5h.1M5.5 9.5h5",
};

export function icon(name) {
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [root, path] = [svg("svg"), svg("path")];
  root.setAttribute("viewBox", "0 0 16 16");
  root.setAttribute("aria-hidden", "true");
  root.classList.add("icon", `icon-${name}`);
  path.setAttribute("d", PATHS[name]);
  root.append(path);
  return root;
}
