import { button, chip, el, fill, fold, verbatim } from "./dom.js";
import { message, plainFold } from "./transcript.js";
import { count, facts, faultChip, when } from "./words.js";

/** @import { Rating, Reading, Step } from "./types.js" */
/** @typedef {{ id: string, text: string, element: HTMLElement, handle: HTMLElement }} Reply */

/**
 * @typedef {object} Handlers
 * @property {(reply: Reply) => void} select
 * @property {(rating: Rating) => void} withdraw
 * @property {(rating: Rating) => boolean} shows
 */

/** One trajectory, laid out for reading, with what has been said of each reply beside it. */
export class Sheet {
  /** Those of the line that its user saw, in order. @type {Reply[]} */
  replies = [];
  /** Where the ratings go: those of a turn under its id. @type {Map<string, HTMLElement>} */
  #margins = new Map();
  #overall = el("div", { class: "marks" });
  #handlers;

  /**
   * @param {Reading} reading
   * @param {Handlers} handlers
   */
  constructor(reading, handlers) {
    this.reading = reading;
    this.#handlers = handlers;
    const { system, tools, steps } = reading;
    this.element = el(
      "div",
      { class: "sheet" },
      heading(reading),
      this.#overall,
      el(
        "div",
        { class: "preamble" },
        system && plainFold("System prompt", system),
        tools.length > 0 && plainFold(`${count(tools.length, "tool")} offered`, tools.join("\n")),
      ),
      ...steps.flatMap((step) => [this.#step(step), step.turn && this.#branches(step.turn.id)]),
      this.#branches(null),
    );
    this.annotate();
  }

  /** Draws the ratings again, and leaves open folds and the scroll position as they are. */
  annotate() {
    const shown = this.reading.ratings.filter(this.#handlers.shows);
    const marks = (/** @type {(rating: Rating) => boolean} */ belongs) =>
      shown.filter(belongs).map((rating) => this.#mark(rating));
    // A correction belongs beside its reply, however far the rating reaches.
    const isLocal = (/** @type {Rating} */ rating) => rating.scope === "turn" || rating.correction !== null;
    fill(this.#overall, ...marks((rating) => !isLocal(rating)));
    for (const [id, margin] of this.#margins) {
      const preferred = this.reading.preferences.some(({ chosen }) => chosen === id);
      const own = marks((rating) => isLocal(rating) && rating.turn === id);
      fill(margin, preferred && el("div", {}, chip("preferred in a comparison", "good")), ...own);
    }
  }

  /** @param {Step} step */
  #step(step) {
    const element = this.#annotated(step);
    if (!step.turn) return element;
    const number = String(this.replies.length + 1);
    const handle = button(number, () => this.#handlers.select(reply), { kind: "handle" });
    Object.assign(handle, {
      ariaLabel: `Reply ${number}`,
      ariaPressed: "false",
      title: "Rate only this reply",
    });
    const reply = { id: step.turn.id, text: step.text, element, handle };
    element.prepend(handle);
    this.replies.push(reply);
    return element;
  }

  /** @param {Step} step */
  #annotated(step) {
    const element = message(step);
    if (step.turn) this.#margins.set(step.turn.id, element.appendChild(el("div", { class: "marks" })));
    return element;
  }

  /** @param {string | null} beside */
  #branches(beside) {
    const branches = this.reading.branches.filter((branch) => branch.beside === beside);
    if (branches.length === 0) return null;
    return fold("aside", [count(branches.length, "other attempt")], () => {
      const lines = branches.map(({ steps }) => steps.map((step) => this.#annotated(step)));
      this.annotate();
      return lines.map((line) => el("div", { class: "branch" }, ...line));
    });
  }

  /** @param {Rating} rating */
  #mark(rating) {
    const { rater, note, correction, turn } = rating;
    const reach = this.replies.findIndex(({ id }) => id === turn) + 1;
    const partial = rating.scope === "trajectory" && reach < this.replies.length;
    return el(
      "div",
      { class: `mark ${rating.rating}` },
      el(
        "div",
        { class: "byline" },
        chip(rating.rating, rating.rating),
        facts(
          rater.kind === "judge" ? `judge ${rater.name}` : rater.name,
          partial && (reach ? `up to reply ${reach}` : "of another attempt"),
          when(rating.at),
        ),
        rater.kind === "person" &&
          button("Withdraw", () => this.#handlers.withdraw(rating), { kind: "link" }),
      ),
      note && el("p", {}, note),
      correction &&
        el("div", { class: "correction" }, el("h4", {}, "Should have said"), verbatim(correction)),
    );
  }
}

/** @param {Reading} reading */
function heading({ id, title, model, source, updated, message_count, tags, faults }) {
  const link = el("a", { href: `#/trajectories/${id}` }, `#${id}`);
  return el(
    "header",
    {},
    el("h1", {}, title || "Untitled"),
    el(
      "div",
      { class: "byline" },
      facts(link, model, source, count(message_count, "message"), when(updated)),
      ...tags.map((tag) => chip(tag)),
      ...faults.map(faultChip),
    ),
  );
}
