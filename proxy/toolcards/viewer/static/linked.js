// The page behind a link in a reply: one conversation up to that turn, opened at its changes.

import { get } from "./api.js";
import { thread } from "./thread.js";

thread.open("This conversation");
const { reply, card } = await get("replies", { until: "nothing" });
await thread.reveal(reply, card);
