// The conversations that no person has rated, one at a time, newest first.

import { nothingRecorded } from "../advice.js";
import { BASE_URL, poll, read } from "../api.js";
import { Desk } from "../desk.js";
import { button, el, fill, snippet, vacancy } from "../dom.js";
import { bind } from "../keys.js";
import { count, facts, when } from "../words.js";

/** @import { Facets, Listing, Place, Reading, Summary } from "../types.js" */

const UNSHOWN = "It cannot be shown.";

/** Until the page is loaded again. @type {Set<string>} */
const skipped = new Set();

/** @param {Place} place */
export async function inbox({ root, signal }) {
  /** @type {Summary[]} */
  let queue = [];
  const list = el("ol");
  const desk = new Desk(signal, {
    action: button("Skip", skip, { key: "S" }),
    // A judge's verdict would sway the person whose verdict it is measured against.
    shows: ({ rater }) => rater.kind === "person",
    finished: advance,
    returned: bringBack,
  });

  async function advance() {
    const after = queue.slice(queue.findIndex(({ id }) => id === desk.reading?.id) + 1);
    queue = await waiting();
    const next = after.find(({ id }) => queue.some((other) => other.id === id)) ?? queue[0];
    if (next) desk.show(await read(`trajectories/${next.id}`));
    else desk.clear(await allDone(revisit));
    drawQueue();
  }

  /** @param {Reading} reading */
  async function bringBack(reading) {
    desk.show(reading);
    queue = await waiting();
    drawQueue();
  }

  function skip() {
    desk.turnstile.queue(UNSHOWN, async () => {
      const { reading } = desk;
      if (!reading) return;
      skipped.add(reading.id);
      desk.turnstile.remember(() => {
        skipped.delete(reading.id);
        return bringBack(reading);
      });
      await advance();
    });
  }

  function revisit() {
    skipped.clear();
    desk.turnstile.queue(UNSHOWN, advance);
  }

  /** @param {string} id */
  function open(id) {
    desk.turnstile.queue(UNSHOWN, async () => {
      desk.show(await read(`trajectories/${id}`));
      drawQueue();
    });
  }

  function drawQueue() {
    const entries = queue.map(({ id, title, message_count, updated }) => {
      const current = id === desk.reading?.id && "true";
      const label = [
        el("span", { class: "title" }, title || "Untitled"),
        facts(count(message_count, "message"), when(updated)),
      ];
      return el(
        "li",
        {},
        el("button", { type: "button", "aria-current": current, onclick: () => open(id) }, ...label),
      );
    });
    fill(list, ...entries);
    root.classList.toggle("idle", !desk.reading);
  }

  /** New arrivals join the list, but never take the place of what is being read. */
  async function lookForMore() {
    const before = queue;
    const fresh = await waiting();
    if (queue !== before || JSON.stringify(fresh) === JSON.stringify(queue)) return;
    queue = fresh;
    if (desk.reading) drawQueue();
    else await desk.turnstile.queue(UNSHOWN, async () => (desk.reading ? drawQueue() : advance()));
  }

  bind(signal, ["S", "Skip for now", skip]);
  await desk.turnstile.queue(UNSHOWN, advance);
  fill(root, desk.element, el("aside", { class: "queue", "aria-label": "Waiting to be rated" }, list));
  poll(3, lookForMore, signal);
}

/** The first page that has something which was not skipped. */
async function waiting() {
  for (let offset = 0; ;) {
    /** @type {Listing} */
    const { trajectories } = await read(`trajectories?inbox=true&offset=${offset}`);
    const left = trajectories.filter(({ id }) => !skipped.has(id));
    if (left.length > 0 || trajectories.length === 0) return left;
    offset += trajectories.length;
  }
}

/** @param {() => void} revisit */
async function allDone(revisit) {
  /** @type {Facets} */
  const { total, inbox, pairs } = await read("facets");
  if (total === 0) return nothingRecorded();
  return vacancy(
    inbox ? "Only what you skipped is left" : "Everything is rated",
    "New conversations appear here as your agent uses this base URL:",
    snippet(BASE_URL),
    pairs > 0 &&
      el(
        "p",
        {},
        el("a", { href: "#/compare" }, `Compare ${count(pairs, "pair")} of replies`),
        " meanwhile.",
      ),
    inbox > 0 && button(`Go back to ${count(inbox, "skipped conversation")}`, revisit),
  );
}
