// Building the page. Strings become text nodes; `markup` is the one door for HTML.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | ((event: Event) => unknown)>} Attributes */

/** Characters of a long text that are laid out at first. Each request for more quadruples it. */
const FIRST_PORTION = 8000;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] A function, under a name such as `onclick`, is a listener.
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  fill(element, ...children);
  return element;
}

/**
 * Replaces an element's children, leaving out those that are absent.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => child || []));
}

/** @param {string} id One that index.html has. */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} kind The class of the element that holds it.
 * @param {string} html Markdown or a chart, as the server rendered it, and nothing else.
 */
export function markup(kind, html) {
  const element = el("div", { class: kind });
  // eslint-disable-next-line no-restricted-properties
  element.innerHTML = html;
  for (const link of element.querySelectorAll("a")) link.target = "_blank";
  return element;
}

/**
 * @param {string} label
 * @param {() => unknown} act
 * @param {{ key?: string, kind?: string }} [options] The key is only shown; `bind` makes it work.
 */
export function button(label, act, { key = "", kind = "" } = {}) {
  const hint = key && el("kbd", { "aria-hidden": "true" }, key);
  return el("button", { type: "button", class: kind, onclick: () => act() }, label, hint);
}

/**
 * @param {string} text
 * @param {string} [kind]
 */
export function chip(text, kind = "") {
  return el("span", { class: `chip ${kind}` }, text);
}

/**
 * A section whose inside is built when it is first opened, so that closed ones cost nothing.
 * @param {string} kind
 * @param {Child[]} summary
 * @param {() => Child[]} inside
 */
export function fold(kind, summary, inside) {
  const details = el("details", { class: `fold ${kind}` }, el("summary", {}, ...summary));
  const open = () => details.append(el("div", { class: "inside" }, ...inside()));
  details.addEventListener("toggle", open, { once: true });
  return details;
}

/**
 * Text exactly as it is, a portion at a time if it is long.
 * @param {string} text
 */
export function verbatim(text) {
  const shown = el("pre");
  const more = button("", extend, { kind: "link" });
  let end = 0;
  function extend() {
    end = Math.max(FIRST_PORTION, 4 * end);
    shown.textContent = text.slice(0, end);
    more.textContent = `Show more (${(text.length - end).toLocaleString()} characters left)`;
    if (end >= text.length) more.remove();
  }
  const whole = el("div", { class: "verbatim" }, shown, more);
  extend();
  return whole;
}

/**
 * What a view shows when it has nothing to show.
 * @param {string} title
 * @param {Child[]} advice
 */
export function vacancy(title, ...advice) {
  const paragraphs = advice.map((part) => (part && typeof part === "string" ? el("p", {}, part) : part));
  return el("section", { class: "vacancy" }, el("h1", {}, title), ...paragraphs);
}

/** @param {string} text Something to copy into a terminal or a setting. */
export function snippet(text) {
  return el("pre", { class: "snippet" }, text);
}

/**
 * Opens a modal dialog, and resolves to the value of the button that closed it.
 * @param {string} title
 * @param {Child} body
 * @param {HTMLButtonElement[]} answers
 * @returns {Promise<string>}
 */
export function ask(title, body, ...answers) {
  const form = el("form", { method: "dialog" }, ...answers);
  const dialog = el("dialog", { "aria-label": title }, el("h2", {}, title), body, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue);
    });
  });
}
