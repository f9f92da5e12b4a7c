// How often each judge agrees with people, on what both have rated.

import { follow } from "../api.js";
import { el, fill, snippet, vacancy } from "../dom.js";
import { percent } from "../words.js";

/** @import { Agreement, Place } from "../types.js" */

/** @param {Place} place */
export function judges({ root, signal }) {
  return follow("agreement", signal, (/** @type {Agreement[]} */ judges) => {
    const measured = judges.filter((judge) => overlap(judge) > 0);
    fill(root, measured.length > 0 ? report(measured) : nothingToMeasure());
  });
}

/** @param {Agreement} agreement */
function overlap({ both_good, both_bad, lenient, harsh }) {
  return both_good + both_bad + lenient + harsh;
}

/** @param {Agreement[]} judges */
function report(judges) {
  return el(
    "div",
    { class: "page" },
    el("h1", {}, "Judges"),
    el(
      "p",
      { class: "lede" },
      "How often each agrees with people, where both have rated. Read what a judge ",
      el("a", { href: "#/trajectories?rating=bad&judge=good" }, "let through"),
      ", or what it ",
      el("a", { href: "#/trajectories?rating=good&judge=bad" }, "marked down"),
      ".",
    ),
    el("div", { class: "cards" }, ...judges.map(card)),
  );
}

/** @param {Agreement} agreement */
function card(agreement) {
  const { judge, both_good, both_bad, lenient, harsh } = agreement;
  const [agreed, total] = [both_good + both_bad, overlap(agreement)];
  const cell = (/** @type {number} */ n, kind = "") => el("td", { class: kind }, n.toLocaleString());
  const head = (/** @type {string} */ text, scope = "col") => el("th", { scope }, text);
  return el(
    "section",
    { class: "card" },
    el("h2", {}, judge),
    el(
      "p",
      { class: "figure" },
      percent(agreed / total),
      el("small", {}, ` agrees on ${agreed.toLocaleString()} of ${total.toLocaleString()}`),
    ),
    el("progress", { value: agreed, max: total, "aria-hidden": "true" }),
    el(
      "table",
      {},
      el("tr", {}, el("td"), head("Person: good"), head("Person: bad")),
      el("tr", {}, head("Judge: good", "row"), cell(both_good), cell(lenient, lenient ? "differs" : "")),
      el("tr", {}, head("Judge: bad", "row"), cell(harsh, harsh ? "differs" : ""), cell(both_bad)),
    ),
  );
}

function nothingToMeasure() {
  return vacancy(
    "No judge has been measured yet",
    "A judge rates conversations for you, by rules or with a model and a rubric:",
    snippet("clotho judge"),
    el(
      "p",
      {},
      "Rate some of the same ones in the ",
      el("a", { href: "#/inbox" }, "inbox"),
      ", and this page shows how often it agrees with you.",
    ),
  );
}
