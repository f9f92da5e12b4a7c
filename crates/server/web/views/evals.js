// What `clotho eval` found with several models: the paired table, and where they part ways on each item.

import { follow, read } from "../api.js";
import { chip, el, fill, fold, snippet, vacancy, verbatim } from "../dom.js";
import { count, duration, facts, percent, when } from "../words.js";

/** @import { Attempt, Case, Contest, Place, Said, Standing } from "../types.js" */

const COLUMNS = [
  "Model",
  "Success",
  "Against the first",
  "Reward",
  "Turns",
  "Tool errors",
  "Tokens",
  "Latency",
];

/** @param {Place} place */
export function evals({ root, signal }) {
  return follow("evals", signal, (/** @type {Contest[]} */ all) => {
    const example = snippet("clotho eval tickets --model live --model my-adapter");
    const list = el("ol", { class: "rows" }, ...all.map(entry));
    fill(
      root,
      all.length > 0
        ? el("div", { class: "page" }, el("h1", {}, "Evals"), list)
        : vacancy("No models have been compared yet", "Give two or more the same held-out items:", example),
    );
  });
}

/** @param {Place} place */
export async function contest({ root, id }) {
  /** @type {Contest & { items: Case[] }} */
  const { env, created, models, unpaired, items } = await read(`evals/${encodeURIComponent(id)}`);
  const header = el("tr", {}, ...COLUMNS.map((column) => el("th", { scope: "col" }, column)));
  const left = unpaired > 0 && `${unpaired} more that not every model was scored on`;
  const page = el(
    "div",
    { class: "page" },
    el("h1", {}, env),
    facts(count(items.length, "item"), left, "95% intervals", when(created)),
    el("section", { class: "card standings" }, el("table", {}, header, ...models.map(row))),
    ...items.map((item) => parting(item, models)),
  );
  fill(root, page);
}

/** @param {Standing} standing */
function name({ model, endpoint }) {
  return endpoint ? `${model} at ${endpoint}` : model;
}

/** @param {Contest} contest */
function entry({ id, env, created, models }) {
  const link = el(
    "a",
    { href: `#/evals/${encodeURIComponent(id)}` },
    el("span", { class: "title" }, env),
    el("span", { class: "verdicts" }, facts(...models.map(({ success }) => percent(success)))),
    el("span", { class: "byline" }, facts(...models.map(name), when(created))),
  );
  return el("li", {}, link);
}

/** @param {Standing} standing */
function row(standing) {
  const { success, low, high, versus_first: gap, reward, turns, tool_errors, tokens, latency_s } = standing;
  const points = (/** @type {number} */ share) => `${share > 0 ? "+" : ""}${Math.round(100 * share)}`;
  const cells = [
    `${percent(success)} (${percent(low)}–${percent(high)})`,
    gap && `${points(gap.difference)} (${points(gap.low)} to ${points(gap.high)})`,
    reward.toFixed(2),
    turns.toFixed(1),
    tool_errors.toFixed(2),
    tokens?.toFixed(0) ?? "unknown",
    latency_s !== null && duration(latency_s),
  ];
  return el("tr", {}, el("th", { scope: "row" }, name(standing)), ...cells.map((cell) => el("td", {}, cell)));
}

/**
 * What all the models shared, and then what each did.
 * @param {Case} item
 * @param {Standing[]} models
 */
function parting({ prompt, answer, attempts }, models) {
  const shared = Math.min(...attempts.map((attempt) => attempt.parts_at ?? Infinity));
  const marks = attempts.map(({ success }) => chip(success ? "✓" : "✗", success ? "good" : "bad"));
  const side = (/** @type {Attempt} */ attempt, /** @type {number} */ nth) => {
    const { reward, truncated, messages, parts_at } = attempt;
    const title = facts(
      models[nth] && name(models[nth]),
      `reward ${reward.toFixed(2)}`,
      truncated && "cut off",
    );
    const steps = messages.map((message, at) => step(message, at === (nth ? parts_at : shared)));
    return el("section", { class: "side" }, el("h2", {}, title), ...steps.slice(shared));
  };
  return fold("case", [...marks, el("span", {}, prompt.slice(0, 140))], () => [
    verbatim(prompt),
    answer && el("p", { class: "muted" }, `Wanted: ${answer}`),
    ...(attempts[0]?.messages.slice(0, shared) ?? []).map((message) => step(message, false)),
    el("h2", {}, shared === Infinity ? "They all did the same" : "Here they part ways"),
    shared < Infinity && el("div", { class: "sides" }, ...attempts.map(side)),
  ]);
}

/**
 * @param {Said} message
 * @param {boolean} parts
 */
function step({ role, content, tool_calls = [] }, parts) {
  const calls = tool_calls.map((call) => `${call.name}(${JSON.stringify(call.arguments)})`);
  const text = verbatim([content, ...calls].filter(Boolean).join("\n"));
  return el("div", { class: parts ? "step parts" : "step" }, el("span", { class: "muted" }, role), text);
}
