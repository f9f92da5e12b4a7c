// Figures, times and faults, as people say them.

import { chip, el } from "./dom.js";

/** @type {Record<string, string | undefined>} */
const FAULTS = {
  truncated: "cut off",
  empty: "empty reply",
  bad_arguments: "bad arguments",
  missing_result: "missing result",
  orphan_result: "result with no call",
};

/** @param {string} fault */
export function faultChip(fault) {
  return chip(FAULTS[fault] ?? fault, "warn");
}

/**
 * @param {number} n
 * @param {string} one
 */
export function count(n, one, many = `${one}s`) {
  return `${n.toLocaleString()} ${n === 1 ? one : many}`;
}

/** @param {number} share */
export function percent(share) {
  return `${Math.round(100 * share)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 100) return `${seconds.toFixed(1)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {string} timestamp */
export function when(timestamp) {
  const date = new Date(timestamp);
  return el("time", { datetime: timestamp, title: date.toLocaleString() }, ago(date));
}

/** @param {Date} date */
function ago(date) {
  const minutes = Math.floor((Date.now() - date.getTime()) / 60_000);
  if (minutes < -1 || minutes >= 24 * 60) return date.toLocaleDateString(undefined, { dateStyle: "medium" });
  if (minutes < 1) return "just now";
  return minutes < 60 ? `${minutes} min ago` : `${Math.floor(minutes / 60)} h ago`;
}

/**
 * A line of small print, with a dot between the facts that are present.
 * @param {import("./dom.js").Child[]} parts
 */
export function facts(...parts) {
  return el("span", { class: "facts" }, ...parts.map((part) => part && el("span", {}, part)));
}
