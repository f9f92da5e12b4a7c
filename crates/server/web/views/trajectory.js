// One trajectory, with every rating that it has.

import { read, write } from "../api.js";
import { Desk } from "../desk.js";
import { ask, button, el, fill } from "../dom.js";
import { complain, say } from "../notices.js";

/** @import { Place, Reading } from "../types.js" */

/** @param {Place} place */
export async function trajectory({ root, id, signal }) {
  /** @type {Reading} */
  const reading = await read(`trajectories/${encodeURIComponent(id)}`);
  const desk = new Desk(signal, { action: button("Forget…", () => forget(reading.id)) });
  fill(root, desk.element);
  await desk.turnstile.queue("It cannot be shown.", async () => desk.show(reading));
}

/** @param {string} id */
async function forget(id) {
  const answer = await ask(
    "Forget this conversation?",
    el("p", {}, "Its messages, other attempts and ratings are erased from the store. This cannot be undone."),
    el("button", { autofocus: true }, "Keep it"),
    el("button", { class: "bad", value: "forget" }, "Forget it"),
  );
  if (answer !== "forget") return;
  try {
    await write("DELETE", `trajectories/${id}`);
    say("Forgotten");
    location.replace("#/trajectories");
  } catch (error) {
    complain("Not forgotten.", error);
  }
}
