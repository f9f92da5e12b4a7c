import { button } from "./dom.js";
import { complain, say } from "./notices.js";

/** Longer than the gap in a double press, and shorter than anybody takes to read a reply. */
const SETTLE_MS = 400;

/** Lets a rater's actions through one at a time, and remembers how to take each back. */
export class Turnstile {
  /** The buttons that give verdicts, which show whether one would be taken. @type {HTMLElement[]} */
  guarded = [];
  /** @type {(() => Promise<void>)[]} */
  #undoings = [];
  #line = Promise.resolve();
  #waiting = 0;
  #settling = 0;
  #open = false;
  undoButton = Object.assign(
    button("Undo", () => this.undo(), { key: "U" }),
    { disabled: true },
  );

  /**
   * Drops a verdict that comes while the screen is changing or just after, since it was meant for
   * what was there before.
   * @param {() => Promise<void>} work
   */
  verdict(work) {
    if (this.#open) this.queue("Not saved.", work);
  }

  /**
   * @param {string} consequence What it means to the user if the work fails.
   * @param {() => Promise<void>} work
   */
  queue(consequence, work) {
    this.#waiting += 1;
    clearTimeout(this.#settling);
    this.#set(false);
    this.#line = this.#line
      .then(work)
      .catch((error) => complain(consequence, error))
      .finally(() => {
        this.#waiting -= 1;
        if (this.#waiting === 0) this.#settling = setTimeout(() => this.#set(true), SETTLE_MS);
      });
    return this.#line;
  }

  /** @param {() => Promise<void>} undoing */
  remember(undoing) {
    this.#undoings.push(undoing);
    this.undoButton.disabled = false;
  }

  undo() {
    this.queue("Not undone.", async () => {
      const undoing = this.#undoings.at(-1);
      if (!undoing) return say("Nothing to undo");
      await undoing();
      this.#undoings.pop();
      this.undoButton.disabled = this.#undoings.length === 0;
      say("Undone");
    });
  }

  /** @param {boolean} open */
  #set(open) {
    this.#open = open;
    for (const element of this.guarded) element.ariaDisabled = String(!open);
  }
}
