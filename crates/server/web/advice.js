import { BASE_URL, request } from "./api.js";
import { snippet, vacancy } from "./dom.js";

/** For a store with nothing in it. */
export async function nothingRecorded() {
  /** @type {import("./types.js").Health} */
  const { upstream, model } = await (await request("health")).json();
  const restart = [
    "Start Clotho again, in front of your model's API:",
    snippet("clotho serve --upstream http://localhost:11434/v1"),
  ];
  return vacancy(
    "Nothing is recorded yet",
    ...(upstream || model ? [] : restart),
    "Give your agent this base URL and keep working. Its conversations appear here.",
    snippet(BASE_URL),
    "Or bring in those that you already have:",
    snippet("clotho import ~/.hermes/state.db"),
  );
}
