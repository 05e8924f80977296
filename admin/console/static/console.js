// The server renders everything. This only fetches pages again, and swaps their parts in.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector, within = document) => within.querySelector(selector);

async function fetchPage(url, options) {
  let page = null;
  try {
    const response = await fetch(url, options);
    if (response.redirected) location.reload(); // The session has ended.
    else if (response.ok) page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch (error) {
    if (error.name === "AbortError") return null;
  }
  one("#offline").hidden = Boolean(page);
  return page;
}

function keepLive(region) {
  let shown = region.outerHTML;
  async function refresh() {
    const fresh = document.hidden
      ? null
      : (await fetchPage(location.href, { headers: { "X-Unattended": "1" } }))?.getElementById(region.id);
    if (fresh && fresh.outerHTML !== shown) {
      const focused = document.activeElement.id;
      shown = fresh.outerHTML;
      region.replaceWith(fresh);
      region = fresh;
      if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    }
    if (region.dataset.live) setTimeout(refresh, region.dataset.live * 1000);
  }
  setTimeout(refresh, region.dataset.live * 1000);
}

function tune(form) {
  const slider = one("#slider");
  const presets = all("button[name=point]", form);
  let point = one("#apply input[name=point]")?.value ?? one("[aria-pressed=true]", form)?.value ?? slider.value;
  let request, timer;

  async function show() {
    const query = new URLSearchParams({ point });
    if (form.elements.percent.checkValidity()) query.set("percent", form.elements.percent.value);
    const page = await fetchPage(`${form.action}?${query}`, { signal: request.signal });
    for (const part of page ? all("[data-swap]") : []) part.replaceChildren(...page.getElementById(part.id).childNodes);
  }

  function choose(chosen) {
    point = chosen;
    for (const preset of presets) preset.setAttribute("aria-pressed", preset.value === point);
    one("#apply button")?.setAttribute("disabled", ""); // Until its figures are those on show.
    request?.abort();
    request = new AbortController();
    clearTimeout(timer);
    timer = setTimeout(show, 15);
  }

  slider.addEventListener("input", () => choose(slider.value));
  form.elements.percent.addEventListener("input", () => choose(point));
  form.elements.percent.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    slider.value = event.submitter.dataset.threshold;
    choose(event.submitter.value);
  });
}

function showSlice(viewer) {
  const [slider, boxes] = all("input", viewer);
  const { source, analysis, key } = viewer.dataset;
  const place = `${slider.valueAsNumber + 1} of ${Number(slider.max) + 1}${slider.value === key ? ", key image" : ""}`;
  one("img", viewer).src = `${source}${slider.value}?analysis_id=${analysis}&boxes=${boxes?.checked ?? true}`;
  one("output", viewer).textContent = place;
  slider.setAttribute("aria-valuetext", place);
}

document.addEventListener("input", (event) => {
  const viewer = event.target.closest(".viewer");
  if (viewer) showSlice(viewer);
});

// The wheel goes through the slices, and past the last one it scrolls the page again.
document.addEventListener(
  "wheel",
  (event) => {
    if (!event.target.matches(".viewer img") || !event.deltaY || event.ctrlKey) return;
    const viewer = event.target.closest(".viewer");
    const slider = one("input", viewer);
    const before = slider.value;
    slider.stepUp(Math.sign(event.deltaY));
    if (slider.value !== before) {
      event.preventDefault();
      showSlice(viewer);
    }
  },
  { passive: false },
);

for (const outcome of ["load", "error"]) {
  const note = ({ target }) => target.matches?.(".viewer img") && (target.nextElementSibling.hidden = outcome === "load");
  document.addEventListener(outcome, note, true);
}

// A double click must not undo twice, or send twice.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.dataset.sent || (form.dataset.ask && !confirm(form.dataset.ask))) return event.preventDefault();
  form.dataset.sent = "yes";
  setTimeout(() => delete form.dataset.sent, 3000);
});

const code = one("#code");
if (code && location.hash) {
  code.value = location.hash.slice(1);
  code.parentElement.hidden = true;
}
if (location.search.startsWith("?done=")) history.replaceState(null, "", location.pathname);
all("[data-live]").forEach(keepLive);
all("#tuner").forEach(tune);
