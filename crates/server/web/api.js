// Talking to the server. Every address is relative, since the page may be behind a token's prefix.

/** What an agent sets as its base URL. */
export const BASE_URL = new URL("v1", location.href).href;

/** Dispatches `change` after each write, for whatever shows counts. */
export const writes = new EventTarget();

/**
 * Resolves only if the server agreed. Otherwise it throws the server's own explanation.
 * @param {string} url
 * @param {RequestInit} [init]
 */
export async function request(url, init) {
  // Under the page's own `no-referrer`, a browser may send `Origin: null`, which is refused.
  const response = await fetch(url, { ...init, referrerPolicy: "same-origin" }).catch((error) => {
    throw init?.signal?.aborted
      ? error
      : new Error("Clotho does not answer. Is `clotho serve` still running?");
  });
  if (response.ok) return response;
  const text = await response.text();
  throw new Error(explanation(text) || `The server answered ${response.status}.`);
}

/** @param {string} body An error in OpenAI's shape, or whatever an upstream sent. */
function explanation(body) {
  try {
    const { error } = JSON.parse(body);
    return String(error.message ?? error);
  } catch {
    return body.slice(0, 500);
  }
}

/**
 * @template T
 * @param {string} path
 * @returns {Promise<T>}
 */
export async function read(path) {
  return (await request(`ui/api/${path}`)).json();
}

/**
 * @template T
 * @param {"POST" | "DELETE"} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<T>}
 */
export async function write(method, path, body) {
  const headers = { "content-type": "application/json" };
  const response = await request(`ui/api/${path}`, { method, headers, body: JSON.stringify(body) });
  writes.dispatchEvent(new Event("change"));
  return response.json();
}

/**
 * Repeats `work` while the tab is visible, never two at once. A round that fails is left to the
 * next: the banner says so when the server is gone.
 * @param {number} seconds
 * @param {() => Promise<unknown>} work
 * @param {AbortSignal} [signal]
 */
export async function poll(seconds, work, signal) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    if (signal?.aborted) return;
    if (!document.hidden) await work().catch(() => {});
  }
}

/**
 * Draws what is at `path`, and again whenever it has changed.
 * @template T
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(value: T) => void} draw
 */
export async function follow(path, signal, draw) {
  let drawn = "";
  async function refresh() {
    const text = await (await request(`ui/api/${path}`)).text();
    if (text !== drawn) draw(JSON.parse(text));
    drawn = text;
  }
  await refresh();
  poll(2, refresh, signal);
}
