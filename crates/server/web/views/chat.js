// A chat through the endpoint that agents use, so it is recorded as their conversations are.

import { read, request, write } from "../api.js";
import { complete } from "../completion.js";
import { button, el, fill, snippet, vacancy } from "../dom.js";
import { bind } from "../keys.js";
import { complain, reason, say } from "../notices.js";
import { message } from "../transcript.js";

/** @import { Place, Rating, Step, Verdict } from "../types.js" */

/** It outlives a change of view, as does what is being typed. @type {Step[]} */
const conversation = [];
/** @type {Map<Step, Rating>} */
const ratings = new Map();
const composer = el("textarea", { "aria-label": "Message", placeholder: "Write a message", rows: 1 });
let lastModel = "";

/** @param {Place} place */
export async function chat({ root, query, signal }) {
  const { names, trouble } = await models();
  if (names.length === 0) return fill(root, noModels(trouble));
  const wanted = query.get("model") ?? lastModel;
  const options = names.map((name) => el("option", { value: name, selected: name === wanted }, name));
  const model = el("select", { "aria-label": "Model" }, ...options);
  const log = el("div", { class: "sheet", role: "log" });
  const submit = button("Send", () => (streaming ? streaming.abort() : send()), { kind: "primary" });
  /** @type {AbortController | undefined} */
  let streaming;

  function draw() {
    const shown = conversation.map((step) => {
      const element = message(step);
      if (step.turn) element.append(actions(step, step === conversation.at(-1) && !streaming && askAgain));
      return element;
    });
    const welcome =
      "Replies are recorded and can be rated. Asking again, with the same model or another, makes a pair to compare.";
    fill(log, ...(shown.length > 0 ? shown : [vacancy("Try a model", welcome, trouble)]));
    submit.textContent = streaming ? "Stop" : "Send";
  }

  async function send() {
    const text = composer.value.trim();
    if (!text || streaming) return;
    composer.value = "";
    conversation.push({ role: "user", text, html: null, reasoning: null, calls: [], turn: null });
    await answer();
  }

  async function askAgain() {
    if (streaming || !conversation.at(-1)?.turn) return;
    conversation.pop();
    await answer();
  }

  async function answer() {
    lastModel = model.value;
    /** @type {Parameters<typeof complete>[1]} */
    const reply = {
      role: "assistant",
      text: "",
      html: null,
      reasoning: null,
      calls: [],
      turn: { id: "", model: lastModel },
    };
    const stop = (streaming = new AbortController()).signal;
    const arriving = el("p", { class: "arriving", "aria-busy": "true" });
    draw();
    log.append(arriving);
    scrollTo(0, document.body.scrollHeight);
    const history = conversation.filter(({ text }) => text);
    await complete(history, reply, stop, () => {
      keepingUp(root, () => fill(arriving, reply.text || el("span", { class: "muted" }, reply.reasoning)));
    }).catch((error) => {
      Object.assign(
        reply.turn,
        stop.aborted ? { finish_reason: "cancelled" } : { finish_reason: "error", error: reason(error) },
      );
    });
    conversation.push(reply);
    // Plain text will do if the server has gone.
    reply.html = await write("POST", "markdown", reply.text).catch(() => null);
    streaming = undefined;
    keepingUp(root, draw);
  }

  function restart() {
    if (streaming) return say("Stop the reply first");
    conversation.length = 0;
    ratings.clear();
    draw();
    composer.focus();
  }

  /** @param {KeyboardEvent} event */
  function sendOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  }

  /** @param {string} label Of a button under the last reply. */
  function press(label) {
    const buttons = [...(log.lastElementChild?.querySelectorAll("button") ?? [])];
    buttons.find(({ textContent }) => textContent === label)?.click();
  }

  composer.addEventListener("keydown", sendOnEnter, { signal });
  signal.addEventListener("abort", () => streaming?.abort());
  bind(
    signal,
    ["/", "Write a message; Enter sends it, Esc leaves the field", () => composer.focus()],
    ["G", "Rate the last reply good", () => press("Good")],
    ["B", "Rate the last reply bad", () => press("Bad")],
    ["A", "Ask again", askAgain],
  );
  if (signal.aborted) return;
  const buttons = el("div", { class: "buttons" }, model, button("New chat", restart), submit);
  fill(
    root,
    el(
      "div",
      { class: "desk" },
      el("div", { class: "paper" }, log),
      el("div", { class: "bar" }, composer, buttons),
    ),
  );
  draw();
  composer.focus();
}

/** The adapters, then whatever else the endpoint offers. An upstream may refuse, or hang. */
async function models() {
  /** @type {string[]} */
  const adapters = await read("adapters");
  const names = adapters.map((name) => `clotho/${name}`);
  try {
    /** @type {{ data: { id: string }[] }} */
    const { data } = await (await request("v1/models", { signal: AbortSignal.timeout(5000) })).json();
    return { names: [...new Set([...names, ...data.map(({ id }) => id)])], trouble: "" };
  } catch (error) {
    return { names, trouble: `The upstream did not list its models: ${reason(error)}` };
  }
}

/**
 * @param {Step} reply
 * @param {(() => unknown) | false} askAgain
 */
function actions(reply, askAgain) {
  const { id = "", finish_reason = "" } = reply.turn ?? {};
  const rateable = id !== "" && !["error", "cancelled"].includes(finish_reason);
  const verdicts = {
    good: button("Good", () => rate("good"), { kind: "good" }),
    bad: button("Bad", () => rate("bad"), { kind: "bad" }),
  };
  let saving = false;

  function mark() {
    for (const [verdict, element] of Object.entries(verdicts)) {
      element.ariaPressed = String(ratings.get(reply)?.rating === verdict);
    }
  }

  /** @param {Verdict} verdict The same one again withdraws it. */
  async function rate(verdict) {
    if (saving) return;
    saving = true;
    try {
      const held = ratings.get(reply);
      if (held) await write("DELETE", `ratings/${held.id}`);
      ratings.delete(reply);
      if (held?.rating !== verdict) {
        ratings.set(reply, await write("POST", "ratings", { turn: id, scope: "turn", rating: verdict }));
      }
      say(ratings.has(reply) ? `Rated ${verdict}` : "Rating withdrawn");
    } catch (error) {
      complain("Not saved.", error);
    }
    saving = false;
    mark();
  }

  mark();
  return el(
    "div",
    { class: "buttons small" },
    ...(rateable ? Object.values(verdicts) : []),
    askAgain && button("Ask again", askAgain),
    rateable && el("a", { href: `#/trajectories/${id}` }, "Note or correct"),
  );
}

/**
 * Follows a reply down the page, unless the reader has scrolled up.
 * @param {HTMLElement} root
 * @param {() => void} change
 */
function keepingUp(root, change) {
  const atEnd = scrollY + innerHeight > document.body.scrollHeight - 60;
  change();
  if (atEnd && root.isConnected) scrollTo(0, document.body.scrollHeight);
}

/** @param {string} trouble */
function noModels(trouble) {
  return vacancy(
    "No model to chat with",
    trouble,
    "Train an adapter, and it can be chosen here:",
    snippet("clotho train grpo tickets"),
    "Or serve a model of your own:",
    snippet("clotho serve --model HuggingFaceTB/SmolLM2-135M-Instruct"),
  );
}
