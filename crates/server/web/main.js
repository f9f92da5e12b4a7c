// Chooses the view from the address: #/VIEW/ID?QUERY.

import { byId, el, fill, vacancy } from "./dom.js";
import { showLegend } from "./keys.js";
import { reason } from "./notices.js";
import { watchStatus } from "./status.js";
import { chat } from "./views/chat.js";
import { compare } from "./views/compare.js";
import { contest, evals } from "./views/evals.js";
import { improve } from "./views/improve.js";
import { inbox } from "./views/inbox.js";
import { judges } from "./views/judges.js";
import { run, runs } from "./views/runs.js";
import { trajectories } from "./views/trajectories.js";
import { trajectory } from "./views/trajectory.js";

/** @type {Map<string, (place: import("./types.js").Place) => Promise<void>>} */
const VIEWS = new Map([
  ["inbox", inbox],
  ["trajectories", (place) => (place.id ? trajectory(place) : trajectories(place))],
  ["compare", compare],
  ["judges", judges],
  ["improve", improve],
  ["runs", (place) => (place.id ? run(place) : runs(place))],
  ["evals", (place) => (place.id ? contest(place) : evals(place))],
  ["chat", chat],
]);

let leaving = new AbortController();

async function route() {
  leaving.abort();
  leaving = new AbortController();
  const [, asked = "", id = "", query] = location.hash.match(/^#\/(\w+)(?:\/([^?]*))?(?:\?(.*))?$/) ?? [];
  const name = VIEWS.has(asked) ? asked : "inbox";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${name}` ? "page" : null;
  }
  document.title = `${name.charAt(0).toUpperCase()}${name.slice(1)} · Clotho`;
  // Each visit has its own root, so a slow answer to the last one draws where nobody sees it.
  const root = el("div", { class: name });
  fill(byId("view"), root);
  byId("view").focus({ preventScroll: true });
  try {
    const place = {
      root,
      id: decodeURIComponent(id),
      query: new URLSearchParams(query),
      signal: leaving.signal,
    };
    await VIEWS.get(name)?.(place);
  } catch (error) {
    fill(root, vacancy("This cannot be shown", reason(error)));
  }
}

// Banners change the height of what stays at the top, and scrolling has to keep clear of it.
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--top", `${byId("top").offsetHeight}px`);
}).observe(byId("top"));

byId("help").addEventListener("click", showLegend);
addEventListener("hashchange", route);
watchStatus();
route();
