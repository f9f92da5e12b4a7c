// Training runs, and their charts, which follow a run as it goes.

import { follow } from "../api.js";
import { chip, el, fill, markup, snippet, vacancy, verbatim } from "../dom.js";
import { count, duration, facts, percent, when } from "../words.js";

/** @import { Chart, Place, Run, Score } from "../types.js" */

/** @type {Record<string, string | undefined>} */
const TONES = {
  queued: "live",
  starting: "live",
  running: "live",
  completed: "good",
  interrupted: "warn",
  failed: "bad",
  crashed: "bad",
};

/** @param {Place} place */
export function runs({ root, signal }) {
  return follow("runs", signal, (/** @type {Run[]} */ runs) => {
    if (runs.length === 0) {
      const advice = "Start one, and its charts grow here step by step:";
      return fill(root, vacancy("No runs yet", advice, snippet("clotho train grpo tickets")));
    }
    const focused = document.activeElement?.getAttribute("href");
    fill(
      root,
      el("div", { class: "page" }, el("h1", {}, "Runs"), el("ol", { class: "rows" }, ...runs.map(row))),
    );
    [...root.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
  });
}

/** @param {Place} place */
export function run({ root, id, signal }) {
  return follow(`runs/${encodeURIComponent(id)}`, signal, (/** @type {Run & { charts: Chart[] }} */ run) => {
    const { run_id, status, step, planned_steps, adapter, error, charts } = run;
    const chat = adapter && `#/chat?${new URLSearchParams({ model: `clotho/${adapter}` })}`;
    const page = el(
      "div",
      { class: "page" },
      el("h1", {}, run_id),
      el(
        "div",
        { class: "byline" },
        chip(status, TONES[status]),
        about(run),
        chat && el("a", { href: chat }, `Chat with ${adapter}`),
      ),
      error && el("div", { class: "ending" }, verbatim(error)),
      el(
        "div",
        { class: "figures" },
        figure(
          "Steps",
          step.toLocaleString(),
          `of ${planned_steps.toLocaleString()}, in ${duration(run.train_s)}`,
        ),
        score("Success before", run.before),
        score("Success after", run.after),
      ),
      charts.length === 0 && el("p", { class: "muted" }, "The charts begin with the first step."),
      el("div", { class: "cards" }, ...charts.map(chart)),
    );
    fill(root, page);
  });
}

/** @param {Run} run */
function about({ method, env, model, created }) {
  return facts(method.toUpperCase(), env, model, when(created));
}

/** @param {Run} run */
function row(run) {
  const { run_id, status, step, planned_steps, before, after } = run;
  const progress =
    before && after
      ? `${percent(before.success)} → ${percent(after.success)}`
      : `step ${step} of ${planned_steps}`;
  const link = el(
    "a",
    { href: `#/runs/${encodeURIComponent(run_id)}` },
    el("span", { class: "title" }, run_id),
    el("span", { class: "verdicts" }, facts(progress), chip(status, TONES[status])),
    el("span", { class: "byline" }, about(run)),
  );
  return el("li", {}, link);
}

/**
 * @param {string} title
 * @param {string} value
 * @param {string} detail
 */
function figure(title, value, detail) {
  return el("section", {}, el("h2", {}, title), el("p", { class: "figure" }, value), facts(detail));
}

/**
 * @param {string} title
 * @param {Score | null} score
 */
function score(title, score) {
  if (!score) return null;
  return figure(
    title,
    percent(score.success),
    `${percent(score.low)}–${percent(score.high)} on ${count(score.n, "held-out item")}`,
  );
}

/** @param {Chart} chart */
function chart({ title, latest, svg }) {
  const value = latest.toLocaleString(undefined, { maximumSignificantDigits: 3 });
  const drawing = markup("chart", svg);
  Object.assign(drawing, { role: "img", ariaLabel: `${title} by step, latest ${value}` });
  return el("section", { class: "card" }, el("h2", {}, title, el("span", {}, value)), drawing);
}
