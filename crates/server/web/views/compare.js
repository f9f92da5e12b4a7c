// Two replies to one context, with nothing to say which model wrote which, or which came first.

import { poll, read, write } from "../api.js";
import { button, el, fill, fold, vacancy } from "../dom.js";
import { bind } from "../keys.js";
import { complain, say } from "../notices.js";
import { message, plainFold } from "../transcript.js";
import { Turnstile } from "../turnstile.js";
import { count } from "../words.js";

/** @import { Comparison, Place } from "../types.js" */

const UNSHOWN = "It cannot be shown.";

/** @param {Place} place */
export async function compare({ root, signal }) {
  /** @type {Comparison | null} */
  let pair = null;
  let skipped = 0;
  const turnstile = new Turnstile();
  const paper = el("div", { class: "paper" });

  /** @param {Comparison | null} next */
  function show(next) {
    pair = next;
    fill(paper, pair ? layOut(pair) : noPairs(skipped, revisit));
    root.classList.toggle("idle", !pair);
    if (root.isConnected) scrollTo(0, 0);
  }

  /** @returns {Promise<Comparison | null>} */
  const upcoming = () => read(`pair?offset=${skipped}`);
  const advance = async () => show(await upcoming());

  /** @param {0 | 1 | null} side Null for a tie. */
  function choose(side) {
    turnstile.verdict(async () => {
      const decided = pair;
      if (!decided) return;
      const path = `pairs/${decided.id}/choice`;
      await write("POST", path, { chosen: side === null ? null : decided.sides[side]?.turn });
      turnstile.remember(async () => {
        await write("DELETE", path);
        show(decided);
      });
      say(side === null ? "Called a tie" : `Chose reply ${side + 1}`);
      await advance().catch((error) => complain("Saved, but the next cannot be shown.", error));
    });
  }

  function skip() {
    turnstile.queue(UNSHOWN, async () => {
      const [passed, before] = [pair, skipped];
      if (!passed) return;
      skipped += 1;
      turnstile.remember(async () => {
        skipped = before;
        show(passed);
      });
      await advance();
    });
  }

  function revisit() {
    skipped = 0;
    turnstile.queue(UNSHOWN, advance);
  }

  async function lookForMore() {
    if (!pair && (await upcoming()))
      await turnstile.queue(UNSHOWN, async () => (pair ? undefined : advance()));
  }

  turnstile.guarded = [
    button("First is better", () => choose(0), { key: "1", kind: "primary" }),
    button("Second is better", () => choose(1), { key: "2", kind: "primary" }),
    button("Tie", () => choose(null), { key: "T" }),
  ];
  const others = [button("Skip", skip, { key: "S" }), turnstile.undoButton];
  const buttons = el("div", { class: "buttons" }, ...turnstile.guarded, ...others);
  bind(
    signal,
    ["1", "The first reply, on the left, is better", () => choose(0)],
    ["2", "The second, on the right, is better", () => choose(1)],
    ["T", "Neither is better", () => choose(null)],
    ["S", "Skip for now", skip],
    ["U", "Undo", () => turnstile.undo()],
  );
  await turnstile.queue(UNSHOWN, advance);
  fill(
    root,
    el(
      "div",
      { class: "desk" },
      paper,
      el("div", { class: "bar", role: "group", "aria-label": "Choice" }, buttons),
    ),
  );
  poll(3, lookForMore, signal);
}

/** @param {Comparison} pair */
function layOut({ system, context, sides }) {
  const asked = Math.max(
    0,
    context.findLastIndex(({ role }) => role === "user"),
  );
  const earlier = context.slice(0, asked);
  const columns = sides.map(({ reply }, index) =>
    el("section", { class: "side" }, el("h2", {}, index ? "Second reply" : "First reply"), message(reply)),
  );
  return el(
    "div",
    { class: "sheet" },
    el("header", {}, el("h1", {}, "Which reply is better?")),
    el(
      "div",
      { class: "preamble" },
      system && plainFold("System prompt", system),
      asked > 0 && fold("aside", [count(asked, "earlier message")], () => earlier.map(message)),
    ),
    ...context.slice(asked).map(message),
    el("div", { class: "sides" }, ...columns),
  );
}

/**
 * @param {number} skipped
 * @param {() => void} revisit
 */
function noPairs(skipped, revisit) {
  return vacancy(
    skipped ? "Only what you skipped is left" : "No pairs to compare",
    "A pair is two different replies to the same messages. Retrying in your agent makes one, and so does asking for n > 1.",
    el(
      "p",
      {},
      "To make one now, open the ",
      el("a", { href: "#/chat" }, "chat"),
      " and choose “Ask again”, with the same model or another.",
    ),
    skipped > 0 && button(`Go back to ${count(skipped, "skipped pair")}`, revisit),
  );
}
