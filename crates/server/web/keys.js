// Single-key shortcuts, and the legend of those that are in force.

import { ask, el } from "./dom.js";

/** @typedef {[key: string, meaning: string, act: () => unknown]} Binding */

/** @type {Set<Binding>} */
const bindings = new Set([["?", "Show these keys", showLegend]]);

/**
 * @param {AbortSignal} signal
 * @param {Binding[]} added
 */
export function bind(signal, ...added) {
  if (signal.aborted) return;
  for (const binding of added) {
    bindings.add(binding);
    signal.addEventListener("abort", () => bindings.delete(binding));
  }
}

export function showLegend() {
  const rows = [...bindings].flatMap(([key, meaning]) => [
    el("dt", {}, el("kbd", {}, key)),
    el("dd", {}, meaning),
  ]);
  ask("Keys in this view", el("dl", { class: "legend" }, ...rows), el("button", {}, "Close"));
}

/** @param {KeyboardEvent} event */
function name({ key, code }) {
  if (key === "Escape") return "Esc";
  // In a layout with no Latin letters, a key goes by its place.
  return /^[^ -~]$/.test(key) && code.startsWith("Key") ? code.slice(3) : key.toUpperCase();
}

document.addEventListener("keydown", (event) => {
  const field = event.target instanceof HTMLElement && event.target.closest("input, textarea, select");
  if (event.isComposing || document.querySelector("dialog[open]")) return;
  if (field instanceof HTMLElement) {
    if (event.key === "Escape") field.blur();
    return;
  }
  // Held on a button, Enter would press it again and again.
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const binding = [...bindings].find(([key]) => key === name(event));
  if (!binding) return;
  event.preventDefault();
  if (!event.repeat) binding[2]();
});
