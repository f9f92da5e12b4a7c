import { BASE_URL } from "./api.js";
import { snippet, vacancy } from "./dom.js";

/** For a store with nothing in it. */
export function nothingRecorded() {
  return vacancy(
    "Nothing is recorded yet",
    "Give your agent this base URL and keep working. Its conversations appear here.",
    snippet(BASE_URL),
    "Or bring in those that you already have:",
    snippet("clotho import ~/.hermes/state.db"),
  );
}
