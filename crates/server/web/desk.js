import { write } from "./api.js";
import { button, el, fill } from "./dom.js";
import { bind } from "./keys.js";
import { complain, say } from "./notices.js";
import { Sheet } from "./sheet.js";
import { Turnstile } from "./turnstile.js";

/** @import { Reply } from "./sheet.js" */
/** @import { Rating, Reading, Verdict } from "./types.js" */

/**
 * Unsaved notes by trajectory, and corrections by turn. They outlive a change of view.
 * @type {Map<string, string>}
 */
const drafts = new Map();

/**
 * @typedef {object} Options
 * @property {HTMLElement} action The view's own button.
 * @property {(rating: Rating) => boolean} [shows] Which ratings are shown.
 * @property {() => Promise<void>} [finished] Called once the last reply has a rating.
 * @property {(reading: Reading) => Promise<void>} [returned] Called when undo brings one back.
 */

/** A trajectory, and the controls that rate it: all of it, or the reply that is selected. */
export class Desk {
  turnstile = new Turnstile();
  /** @type {Sheet | undefined} */
  #sheet;
  /** @type {Reply | undefined} */
  #selected;
  /** @type {HTMLTextAreaElement | undefined} */
  #editor;
  #options;
  #paper = el("div", { class: "paper" });
  #note = el("input", {
    type: "text",
    "aria-label": "Note",
    placeholder: "Add a note, then rate",
    autocomplete: "off",
  });
  #target = el("span", { class: "target", "aria-live": "polite" });

  /**
   * @param {AbortSignal} signal
   * @param {Options} options
   */
  constructor(signal, options) {
    this.#options = options;
    const good = button("Good", () => this.#rate("good"), { key: "G", kind: "good" });
    const bad = button("Bad", () => this.#rate("bad"), { key: "B", kind: "bad" });
    const correct = button("Correct", () => this.#edit(), { key: "E" });
    this.turnstile.guarded = [good, bad];
    this.#note.addEventListener(
      "input",
      () => this.#sheet && drafts.set(this.#sheet.reading.id, this.#note.value),
    );
    this.#note.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.isComposing) this.#note.blur();
    });
    const note = el(
      "div",
      { class: "note" },
      this.#target,
      this.#note,
      el("kbd", { "aria-hidden": "true" }, "N"),
    );
    const buttons = el(
      "div",
      { class: "buttons" },
      good,
      bad,
      correct,
      options.action,
      this.turnstile.undoButton,
    );
    const bar = el("div", { class: "bar", role: "group", "aria-label": "Rating" }, note, buttons);
    this.element = el("div", { class: "desk" }, this.#paper, bar);
    bind(
      signal,
      ["G", "Rate good", () => this.#rate("good")],
      ["B", "Rate bad", () => this.#rate("bad")],
      ["N", "Write a note, to be saved with the rating", () => this.#note.focus()],
      ["E", "Edit the selected or last reply into a correction", () => this.#edit()],
      ["J", "Select the next reply, to rate only that", () => this.#move(1)],
      ["K", "Select the previous reply", () => this.#move(-1)],
      ["Esc", "Rate the whole conversation again", () => this.#select(undefined)],
      ["U", "Undo", () => this.turnstile.undo()],
    );
  }

  get reading() {
    return this.#sheet?.reading;
  }

  /** @param {Reading} reading */
  show(reading) {
    this.#sheet = new Sheet(reading, {
      select: (reply) => this.#select(reply === this.#selected ? undefined : reply),
      withdraw: (rating) => this.#withdraw(reading, rating),
      shows: this.#options.shows ?? (() => true),
    });
    this.#editor = undefined;
    this.#note.value = drafts.get(reading.id) ?? "";
    this.#select(undefined);
    fill(this.#paper, this.#sheet.element);
    if (this.element.isConnected) scrollTo(0, 0);
  }

  /** @param {Node} vacancy What stands in for a trajectory. */
  clear(vacancy) {
    this.#sheet = this.#selected = this.#editor = undefined;
    fill(this.#paper, vacancy);
  }

  /** @param {Reply | undefined} reply */
  #select(reply) {
    this.#selected?.handle.setAttribute("aria-pressed", "false");
    this.#selected = reply;
    reply?.handle.setAttribute("aria-pressed", "true");
    this.#target.textContent = reply?.handle.ariaLabel ?? "Conversation";
    this.#target.classList.toggle("narrowed", reply !== undefined);
  }

  /** @param {1 | -1} by */
  #move(by) {
    const replies = this.#sheet?.replies ?? [];
    const reply = this.#selected
      ? replies[replies.indexOf(this.#selected) + by]
      : replies.at(Math.min(by, 0));
    if (!reply) return;
    this.#select(reply);
    reply.handle.focus({ preventScroll: true });
    reply.element.scrollIntoView({ block: "nearest" });
  }

  /** @param {Verdict} verdict */
  #rate(verdict) {
    if (!this.#sheet) return;
    if (this.#editor) {
      this.#editor.focus();
      return say("Save or cancel the correction first");
    }
    const [selected, last] = [this.#selected, this.#sheet.replies.at(-1)];
    if (!last) return say("There is no reply to rate");
    this.turnstile.verdict(() => this.#save(selected ?? last, selected ? "turn" : "trajectory", verdict));
  }

  #edit() {
    const reply = this.#selected ?? this.#sheet?.replies.at(-1);
    if (this.#editor || !reply) return this.#editor?.focus();
    const editor = el("textarea", { "aria-label": "Correction" });
    editor.addEventListener("input", () => drafts.set(reply.id, editor.value));
    editor.value = drafts.get(reply.id) ?? reply.text;
    const close = () => {
      form.remove();
      this.#editor = undefined;
    };
    const save = () => {
      const correction = editor.value.trim();
      if (!correction || correction === reply.text.trim()) return say("Change the reply first");
      this.turnstile.queue("Not saved.", async () => {
        if (form.isConnected) await this.#save(reply, "turn", "bad", { correction, close });
      });
    };
    const form = el(
      "div",
      { class: "editor" },
      el("h4", {}, "What should it have said?"),
      editor,
      el(
        "div",
        { class: "buttons" },
        button("Save correction", save, { key: "Ctrl ↵", kind: "primary" }),
        button("Cancel", close, { key: "Esc" }),
      ),
    );
    editor.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape") close();
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) save();
    });
    reply.element.append(form);
    this.#editor = editor;
    editor.focus({ preventScroll: true });
    form.scrollIntoView({ block: "nearest" });
  }

  /**
   * Names the last reply on the screen, and never the trajectory, which may have grown since.
   * @param {Reply} reply
   * @param {Rating["scope"]} scope
   * @param {Verdict} verdict
   * @param {{ correction: string, close: () => void }} [edit]
   */
  async #save(reply, scope, verdict, edit) {
    const sheet = this.#sheet;
    if (!sheet) return;
    const { reading } = sheet;
    const note = this.#note.value.trim();
    const feedback = {
      turn: reply.id,
      scope,
      rating: verdict,
      note: note || null,
      correction: edit?.correction,
    };
    /** @type {Rating} */
    const rating = await write("POST", "ratings", feedback);
    reading.ratings.push(rating);
    drafts.delete(reading.id);
    this.#note.value = "";
    edit?.close();
    sheet.annotate();
    this.turnstile.remember(async () => {
      await this.#remove(reading, rating);
      if (note) drafts.set(reading.id, note);
      if (this.reading === reading) this.#note.value = drafts.get(reading.id) ?? "";
      else await this.#options.returned?.(reading);
    });
    say(edit ? "Correction saved" : `Rated ${verdict}`);
    if (reply !== sheet.replies.at(-1)) return;
    await this.#options
      .finished?.()
      .catch((error) => complain("Saved, but the next cannot be shown.", error));
  }

  /**
   * @param {Reading} reading
   * @param {Rating} rating
   */
  #withdraw(reading, rating) {
    this.turnstile.queue("Not withdrawn.", async () => {
      await this.#remove(reading, rating);
      say("Rating withdrawn");
    });
  }

  /**
   * @param {Reading} reading
   * @param {Rating} rating
   */
  async #remove(reading, rating) {
    if (!reading.ratings.includes(rating)) return;
    await write("DELETE", `ratings/${rating.id}`);
    reading.ratings = reading.ratings.filter((other) => other !== rating);
    this.#sheet?.annotate();
  }
}
