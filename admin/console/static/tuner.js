// The operating point's controls. The server computes the figures, and each part with data-swap is replaced.
import { all, one } from "./dom.js";
import { fetchPage } from "./live.js";

export function tune(form) {
  const slider = one("#slider");
  const threshold = one("#threshold");
  const { percent } = form.elements;
  const presets = all("button[name=point]", form);
  let point = form.dataset.point;
  let request, timer;

  async function show() {
    const query = new URLSearchParams({ point, percent: percent.value });
    const page = await fetchPage(`${form.action}?${query}`, { signal: request.signal });
    if (!page?.getElementById("tuner")) return;
    for (const part of all("[data-swap]")) part.replaceChildren(...page.getElementById(part.id).childNodes);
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

  slider.addEventListener("input", () => {
    threshold.value = slider.value;
    choose(slider.value);
  });
  threshold.addEventListener("input", () => {
    if (threshold.value) slider.value = threshold.value;
    choose(threshold.value);
  });
  percent.addEventListener("input", () => choose(point));
  for (const field of [threshold, percent]) {
    field.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  }
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    slider.value = threshold.value = event.submitter.dataset.threshold;
    choose(event.submitter.value);
  });

  // The fields can be used before this script has loaded.
  for (const field of [slider, threshold, percent].filter(isEdited)) field.dispatchEvent(new Event("input"));
}

/** A slider rounds and limits its value, so the default goes through a copy of the field. */
function isEdited(field) {
  return field.value !== Object.assign(field.cloneNode(), { value: field.defaultValue }).value;
}
