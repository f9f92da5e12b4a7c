// A word on what just happened. Success fades; a failure stays until something succeeds.

import { button, byId, el, fill } from "./dom.js";

const failure = byId("failure");
const success = byId("success");
let fading = 0;

/** @param {string} text */
export function say(text) {
  fill(failure);
  fill(success, text);
  clearTimeout(fading);
  fading = setTimeout(() => fill(success), 2000);
}

/**
 * @param {string} consequence
 * @param {unknown} error
 */
export function complain(consequence, error) {
  fill(success);
  const words = el("span", {}, el("strong", {}, consequence), " ", reason(error));
  fill(
    failure,
    words,
    button("Dismiss", () => fill(failure)),
  );
}

/** @param {unknown} error */
export function reason(error) {
  return error instanceof Error ? error.message : String(error);
}
