// Messages, as every view shows them.

import { chip, el, fold, markup, verbatim } from "./dom.js";
import { count, duration, facts } from "./words.js";

/** @import { Call, Step, Turn } from "./types.js" */

/** @type {Record<string, string | undefined>} */
const ENDINGS = {
  error: "The request failed.",
  cancelled: "Stopped before the reply was whole.",
  length: "Cut off at the token limit.",
  content_filter: "Stopped by the provider's content filter.",
};

/** @param {Step} step */
export function message(step) {
  const { role, text, reasoning, calls, turn } = step;
  if (role === "system") return plainFold("System message", text);
  if (role === "tool") return plainFold("A tool result that answers no call", text);
  const ending = ENDINGS[turn?.finish_reason ?? ""];
  const silent = !text.trim() && calls.length === 0 && !ending;
  return el(
    "article",
    { class: `message ${role}`, "aria-label": role === "user" ? "User" : "Assistant" },
    reasoning && plainFold("Reasoning", reasoning),
    text.trim() && (step.html === null ? verbatim(text) : markup("prose", step.html)),
    silent && el("p", { class: "muted" }, "Empty."),
    calls.length > 0 && el("div", { class: "calls" }, ...calls.map((call) => toolCall(call, turn !== null))),
    ending && el("div", { class: "ending" }, el("strong", {}, ending), turn?.error && verbatim(turn.error)),
    turn && usage(turn),
  );
}

/**
 * @param {string} title
 * @param {string} text
 */
export function plainFold(title, text) {
  return fold("aside", [title], () => [verbatim(text)]);
}

/**
 * @param {Call} call
 * @param {boolean} expectsResult
 */
function toolCall({ name, arguments: given, result }, expectsResult) {
  const garbled = typeof given === "string";
  /** @type {[string, unknown][]} */
  const named = garbled ? [["arguments", given]] : Object.entries(given);
  const gist = named.map(([, value]) => spell(value).slice(0, 160)).join("  ");
  const summary = [
    el("span", { class: "name" }, name),
    el("span", { class: "gist" }, gist.slice(0, 160)),
    garbled && chip("not a JSON object", "warn"),
    result === null && expectsResult && chip("no result", "warn"),
  ];
  return fold("call", summary, () => [
    ...named.flatMap(([key, value]) => [el("h4", {}, key), verbatim(spell(value, 2))]),
    result !== null && el("div", { class: "result" }, el("h4", {}, "Result"), verbatim(unpack(result))),
  ]);
}

/**
 * A string is shown without quotes and escapes, since it is often a command or a file.
 * @param {unknown} value
 */
function spell(value, indent = 0) {
  return typeof value === "string" ? value : JSON.stringify(value, null, indent);
}

/**
 * Many tools wrap their output in a line of JSON, which hides its line breaks.
 * @param {string} result
 */
function unpack(result) {
  try {
    const parsed = result.startsWith("{") ? JSON.parse(result) : {};
    const fields = Object.entries(parsed);
    // Long digits would not survive being a JavaScript number.
    if (fields.length === 0 || /\d{16}/.test(result)) return result;
    const line = (/** @type {string} */ key, /** @type {string} */ text) =>
      `${key}:${text.includes("\n") ? "\n" : " "}${text}`;
    return fields.map(([key, value]) => line(key, spell(value, 2))).join("\n");
  } catch {
    return result;
  }
}

/** @param {Turn} turn */
function usage({ model, usage, latency_ms }) {
  const cached = usage?.cached_tokens ? ` (${usage.cached_tokens.toLocaleString()} cached)` : "";
  const tokens =
    usage &&
    `${count(usage.prompt_tokens, "token")} in${cached}, ${usage.completion_tokens.toLocaleString()} out`;
  return el("footer", {}, facts(model, tokens, latency_ms !== undefined && duration(latency_ms / 1000)));
}
