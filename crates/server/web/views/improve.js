// The loop: start `improve`, see what the gate decided and why, and undo it.

import { follow, write } from "../api.js";
import { ask, button, chip, el, fill, fold, verbatim } from "../dom.js";
import { complain, say } from "../notices.js";
import { count, facts, when } from "../words.js";

/** @import { Adapter, Decision, Gate, Place, Replies, Trial, Turning } from "../types.js" */

/** @type {Record<string, string | undefined>} */
const TONES = { promoted: "good", forced: "warn", refused: "bad" };

/** @param {Place} place */
export async function improve({ root, signal }) {
  const [standing, turn, history] = [el("div"), el("section", { "aria-live": "polite" }), el("div")];
  fill(root, el("div", { class: "page" }, el("h1", {}, "Improve"), standing, turn, history));
  await follow("gate", signal, (/** @type {Gate} */ { live, adapters, decisions }) => {
    const undo = live.adapter && button("Roll back", () => rollBack(live.adapter ?? ""));
    const model = el("strong", {}, live.adapter ?? live.base_model);
    fill(standing, el("div", { class: "byline" }, chip("live", "live"), model, undo));
    fill(
      history,
      decisions.length > 0 && el("h2", {}, "Decisions"),
      ...decisions.map(decision),
      adapters.length > 0 && el("h2", {}, "Adapters"),
      adapters.length > 0 && el("ol", { class: "rows" }, ...adapters.map(adapter)),
    );
  });
  await follow("improve", signal, (/** @type {Turning} */ turning) => fill(turn, ...progress(turning)));
}

/** @param {boolean} dry_run */
function start(dry_run) {
  return write("POST", "improve", { dry_run }).then(
    () => say(dry_run ? "Planning" : "Started"),
    (error) => complain("It was not started.", error),
  );
}

/** @param {string} name */
async function rollBack(name) {
  const answer = await ask(
    "Roll back?",
    el("p", {}, `The model that was live before ${name} answers again. The adapter is kept.`),
    el("button", { value: "" }, "Cancel"),
    el("button", { value: "yes", class: "primary" }, "Roll back"),
  );
  if (!answer) return;
  await write("POST", "rollback", {}).then(
    () => say("Rolled back"),
    (error) => complain("Nothing was rolled back.", error),
  );
}

/** @param {Turning} turning */
function progress({ job, plan }) {
  const stop = () => write("DELETE", "improve").catch((error) => complain("It was not stopped.", error));
  const actions = job?.running
    ? [button("Stop", stop), facts(job.stage, job.total !== null && `${job.done} of ${job.total}`)]
    : [
        button("Improve", () => start(false), { kind: "primary" }),
        button("Show the plan", () => start(true)),
      ];
  const upstream = job?.result?.upstream;
  const planned = plan?.map(([name, text]) => `${name.padEnd(9)} ${text}`) ?? [];
  const log = [...new Set([...planned, ...(job?.log ?? [])])];
  return [
    el("p", { class: "lede" }, "Train on your ratings, and go live only if held-out prompts show a gain."),
    el("div", { class: "buttons" }, ...actions),
    log.length > 0 && verbatim(log.join("\n")),
    job?.error && el("div", { class: "ending" }, verbatim(job.error)),
    upstream &&
      el("p", {}, `Against the recorded replies of ${upstream.models.join(", ")}: `, tally(upstream)),
    upstream && el("p", {}, upstream.switch),
    job?.result?.next && el("p", {}, job.result.next),
  ];
}

/** @param {Decision} decision */
function decision({ outcome, candidate, at, reason, next, evidence, guards, examples }) {
  const title = el("strong", {}, candidate.adapter ?? candidate.base_model);
  return el(
    "section",
    { class: "card decision" },
    el("div", { class: "byline" }, chip(outcome.replace("_", " "), TONES[outcome]), title, facts(when(at))),
    el("p", {}, reason),
    next && el("p", { class: "muted" }, next),
    evidence && tally(evidence),
    ...guards.map(tally),
    Boolean(evidence?.waiting) && el("p", {}, el("a", { href: "#/compare" }, "Make the blind choices")),
    examples.length > 0 && fold("replies", ["Replies, before and after"], () => examples.map(replies)),
  );
}

/** @param {Trial} trial */
function tally({ scorer, n, before, after, wins, losses, ties }) {
  const change = before !== null && after !== null && `${before.toFixed(2)} → ${after.toFixed(2)}`;
  return facts(scorer, change, count(n, "prompt"), `${wins} better, ${losses} worse, ${ties} equal`);
}

/** @param {Replies} replies */
function replies({ prompt, answer, before, after, before_score, after_score }) {
  const side = (/** @type {string} */ title, /** @type {string} */ text) =>
    el("section", { class: "side" }, el("h2", {}, title), verbatim(text));
  const sides = [
    side(`Before: ${before_score.toFixed(2)}`, before),
    side(`After: ${after_score.toFixed(2)}`, after),
  ];
  const wanted = answer && el("p", { class: "muted" }, `Wanted: ${answer}`);
  return el("div", {}, verbatim(prompt), wanted, el("div", { class: "sides" }, ...sides));
}

/** @param {Adapter} adapter */
function adapter({ name, base_model, live, origin }) {
  const chat = `#/chat?${new URLSearchParams({ model: `clotho/${name}` })}`;
  const about = origin
    ? facts(origin.method.toUpperCase(), base_model, count(origin.ratings, "rating"), when(origin.created))
    : facts("Imported", base_model);
  const link = el(
    "a",
    { href: origin ? `#/runs/${encodeURIComponent(origin.run_id)}` : chat },
    el("span", { class: "title" }, name),
    el("span", { class: "verdicts" }, live && chip("live", "live")),
    el("span", { class: "byline" }, about),
  );
  return el("li", {}, link);
}
