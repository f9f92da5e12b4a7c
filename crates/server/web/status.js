// What every view shows: the counts in the navigation, and whether recording works.

import { poll, read, request, writes } from "./api.js";
import { byId } from "./dom.js";
import { reason } from "./notices.js";
import { count } from "./words.js";

/** @import { Facets, Health } from "./types.js" */

export function watchStatus() {
  refresh();
  poll(5, refresh);
  writes.addEventListener("change", refresh);
}

async function refresh() {
  try {
    /** @type {Health} */
    const { recording, unrecorded } = await (await request("health")).json();
    const routes = unrecorded.map(({ route, count }) => `${route} (${count.toLocaleString()})`);
    show("unrecorded", routes.length ? `Passed through, and not recorded: ${routes.join(", ")}` : "");
    if (recording.failed > 0) {
      const lost = `${count(recording.failed, "reply", "replies")} could not be recorded`;
      show("alarm", `${lost}: ${recording.error}`);
    }
    /** @type {Facets} */
    const { inbox, pairs } = await read("facets");
    show("inbox-count", inbox ? inbox.toLocaleString() : "");
    show("pair-count", pairs ? pairs.toLocaleString() : "");
    if (recording.failed === 0) show("alarm", "");
  } catch (error) {
    show("alarm", `Nothing may be getting recorded. ${reason(error)}`);
  }
}

/**
 * Leaves the same words alone, or a screen reader would repeat them at every poll.
 * @param {string} id
 * @param {string} text
 */
function show(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}
