// Keeps a page true while it is open. Each element with data-live and an id is replaced when the server's differs.
// The rest of the page, such as the viewer, is never touched. Afterwards the document gets the event "page:refreshed".
import { all, one } from "./dom.js";

const REFRESH_MS = 4000;
const shown = new Map(all("[data-live]").map((region) => [region.id, region.outerHTML]));
let actions = 0;

/** Gives the page at `url` whatever its status, or null if there is no answer or the session has ended. */
export async function fetchPage(url, options = {}) {
  let page = null;
  try {
    const response = await fetch(url, options);
    if (new URL(response.url).pathname !== "/login") {
      page = new DOMParser().parseFromString(await response.text(), "text/html");
    } else {
      location.assign(options.method === "POST" ? response.url : location.pathname + location.search);
      return null;
    }
  } catch (error) {
    if (error.name === "AbortError") return null;
  }
  if (page && !page.getElementById("notice")) page = null; // A proxy's error page.
  one("#offline").hidden = Boolean(page);
  return page;
}

/** Shows the page that answers the user's own action, with its notice. */
export function showAnswer(page) {
  actions += 1;
  replaceRegions(page);
  const refusal = one("#refusal", page);
  if (refusal) refusal.className = "note bad";
  one("#notice").replaceChildren(...(refusal ? [refusal] : page.getElementById("notice").childNodes));
  refusal?.scrollIntoView({ block: "nearest" });
}

function replaceRegions(page) {
  const focused = document.activeElement.id;
  const opened = all("details[open][id]").map((details) => details.id);
  let hasChanged = false;
  for (const region of all("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (!fresh || fresh.outerHTML === shown.get(region.id)) continue;
    shown.set(region.id, fresh.outerHTML);
    region.replaceWith(fresh);
    hasChanged = true;
  }
  if (!hasChanged) return false;
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  document.dispatchEvent(new Event("page:refreshed"));
  return true;
}

export function keepLive() {
  let timer;
  async function refresh() {
    const before = actions;
    const source = one("main [data-live]") ? location.href : "/mode";
    const page = document.hidden ? null : await fetchPage(source, { headers: { "X-Unattended": "1" } });
    if (page && one("#refusal", page)) one("#offline").hidden = false;
    const isLatest = page && before === actions;
    if (isLatest && replaceRegions(page)) one("#notice .good")?.remove(); // Events have overtaken it.
    clearTimeout(timer);
    timer = setTimeout(refresh, REFRESH_MS);
  }
  timer = setTimeout(refresh, REFRESH_MS);
  document.addEventListener("visibilitychange", refresh);
}
