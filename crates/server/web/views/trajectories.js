// Search, filters and paging. The address holds all three, so a result can be kept or shared.

import { nothingRecorded } from "../advice.js";
import { read } from "../api.js";
import { chip, el, fill, vacancy } from "../dom.js";
import { bind } from "../keys.js";
import { reason } from "../notices.js";
import { count, facts, faultChip, when } from "../words.js";

/** @import { Facets, Listing, Place, Summary } from "../types.js" */

/** As many as the server sends at a time. */
const PAGE = 50;
const VERDICTS = ["good", "bad", "unrated"];

/** @param {Place} place */
export async function trajectories({ root, query, signal }) {
  /** @type {Facets} */
  const facets = await read("facets");
  if (facets.total === 0) return fill(root, await nothingRecorded());

  const search = el("input", {
    type: "search",
    name: "search",
    value: query.get("search") ?? "",
    placeholder: "Search messages, tool calls and results",
    "aria-label": "Search",
  });
  const form = el(
    "form",
    { role: "search", autocomplete: "off", onsubmit: (event) => event.preventDefault(), oninput: refine },
    search,
    el(
      "div",
      { class: "filters" },
      choice("Rating", VERDICTS, query),
      choice("Judge", VERDICTS, query),
      choice("Model", facets.models, query),
      choice("Source", facets.sources, query),
      choice("Tag", facets.tags, query),
      day("Since", query),
      day("Until", query),
    ),
  );
  const results = el("div", { class: "results" });
  let typing = 0;

  function refine() {
    const filled = [...new FormData(form)].filter(([, value]) => value !== "");
    query = new URLSearchParams(filled.map(([name, value]) => [name, String(value)]));
    history.replaceState(null, "", address(query, 1));
    clearTimeout(typing);
    typing = setTimeout(draw, 150);
  }

  async function draw() {
    const asked = query;
    const found = await lookUp(asked).catch((error) => [vacancy("This search failed", reason(error))]);
    if (asked === query) fill(results, ...found);
  }

  /** @param {1 | -1} by */
  function move(by) {
    const links = [...results.querySelectorAll("li")].map((row) => row.querySelector("a"));
    links[links.findIndex((link) => link === document.activeElement) + by]?.focus();
  }

  bind(
    signal,
    ["/", "Search", () => search.select()],
    ["J", "Next in the list; Enter opens it", () => move(1)],
    ["K", "Previous in the list", () => move(-1)],
  );
  await draw();
  fill(root, el("div", { class: "page" }, el("h1", {}, "Trajectories"), form, results));
}

/** @param {URLSearchParams} query */
async function lookUp(query) {
  const page = Math.max(1, Math.floor(Number(query.get("page"))) || 1);
  const filter = new URLSearchParams([...query].filter(([name, value]) => name !== "page" && value.trim()));
  // Both days are included, as they are where the user is.
  for (const [name, time] of Object.entries({ since: "00:00", until: "23:59:59.999" })) {
    if (filter.has(name)) filter.set(name, new Date(`${filter.get(name)}T${time}`).toISOString());
  }
  const offset = (page - 1) * PAGE;
  /** @type {Listing} */
  const { total, trajectories } = await read(`trajectories?${filter}&offset=${offset}`);
  if (trajectories.length === 0) {
    const reset = el("a", { href: "#/trajectories" }, "show everything");
    return [vacancy("Nothing matches", el("p", {}, "Try fewer words or filters, or ", reset, "."))];
  }
  const range =
    total > PAGE
      ? `${(offset + 1).toLocaleString()}–${(offset + trajectories.length).toLocaleString()} of `
      : "";
  return [
    el("ol", { class: "rows" }, ...trajectories.map(row)),
    el(
      "div",
      { class: "pager" },
      el("span", { role: "status" }, range + count(total, "trajectory", "trajectories")),
      page > 1 && el("a", { href: address(query, page - 1) }, "← Newer"),
      offset + PAGE < total && el("a", { href: address(query, page + 1) }, "Older →"),
    ),
  ];
}

/**
 * @param {URLSearchParams} query
 * @param {number} page
 */
function address(query, page) {
  const paged = new URLSearchParams(query);
  if (page > 1) paged.set("page", String(page));
  else paged.delete("page");
  return `#/trajectories${paged.size ? `?${paged}` : ""}`;
}

/** @param {Summary} summary */
function row({
  id,
  title,
  model,
  source,
  tags,
  updated,
  message_count,
  tool_call_count,
  rating,
  judge,
  faults,
}) {
  const calls = tool_call_count > 0 && count(tool_call_count, "tool call");
  const details = facts(model, source, count(message_count, "message"), calls, when(updated));
  const link = el(
    "a",
    { href: `#/trajectories/${id}` },
    el("span", { class: "title" }, title || "Untitled"),
    el(
      "span",
      { class: "verdicts" },
      judge && judge !== rating && chip(`judge said ${judge}`),
      rating && chip(rating, rating),
    ),
    el("span", { class: "byline" }, details, ...tags.map((tag) => chip(tag)), ...faults.map(faultChip)),
  );
  return el("li", {}, link);
}

/**
 * @param {string} label
 * @param {string[]} values
 * @param {URLSearchParams} query
 */
function choice(label, values, query) {
  const name = label.toLowerCase();
  const chosen = query.get(name) ?? "";
  const options = [...new Set(["", ...values, chosen])].map((value) =>
    el("option", { value, selected: value === chosen }, value || "any"),
  );
  return el("label", {}, label, el("select", { name, "aria-label": label }, ...options));
}

/**
 * @param {string} label
 * @param {URLSearchParams} query
 */
function day(label, query) {
  const name = label.toLowerCase();
  return el(
    "label",
    { class: "day" },
    label,
    el("input", { type: "date", name, max: "9998-12-31", value: query.get(name) ?? "" }),
  );
}
