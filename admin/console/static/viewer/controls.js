// Starts the viewer of a study's page, and joins its toolbar and its gestures to it.
import { all, one } from "../dom.js";
import { writeCaptions } from "./captions.js";
import { ZOOM_STEP, watchGestures, watchKeys } from "./gestures.js";
import { Viewer } from "./viewer.js";

const element = one("#viewer");
const seriesChoice = one("[name=series]", element);
const partChoice = one("[name=part]", element);
const windowChoice = one("[name=window]", element);
const slider = one("[type=range]", element);
export const viewer = new Viewer(element, writeCaptions);
let side = ["#left", "#right"].includes(location.hash) ? location.hash.slice(1) : element.dataset.side;
let query = {};
let source = one("#viewer-source");

function press(attribute, value) {
  for (const button of all(`[${attribute}]`)) button.setAttribute("aria-pressed", button.getAttribute(attribute) === value);
}

async function open({ keepView = false } = {}) {
  press("data-show-side", side);
  seriesChoice.replaceChildren(...source.content.cloneNode(true).children);
  seriesChoice.value = query.series_uid ?? "";
  await viewer.open(side, { query, keepView });
  const { stack } = viewer;
  partChoice.hidden = !(stack?.parts > 1);
  if (!stack) return;
  seriesChoice.value = stack.series_uid;
  partChoice.replaceChildren(...Array.from({ length: stack.parts }, (_, part) => new Option(`Stack ${part + 1}`, part)));
  partChoice.value = stack.part;
}

/** The actions of a pane. Each does nothing until there is a stack, and draws afterwards. */
function actionsOf(pane) {
  const actions = {
    step: (count) => viewer.step(pane, count),
    zoom: (factor, place) => pane.zoom(factor, place),
    pan: (move) => pane.pan(move),
    hover: (place) => (viewer.pointer = place && { pane, place }),
    click: (place) => viewer.click(pane, place),
    adjustWindow([right, down]) {
      const { width, level } = viewer.greyWindow;
      viewer.greyWindow = { width: Math.max(width * 1.004 ** right, 10), level: level + (down * width) / 400 };
      windowChoice.value = "";
    },
  };
  const guarded = (action) => (...values) => {
    if (viewer.stack) action(...values);
    viewer.redraw();
  };
  return Object.fromEntries(Object.entries(actions).map(([name, action]) => [name, guarded(action)]));
}

for (const pane of viewer.panes) watchGestures(pane.canvas, actionsOf(pane));
watchKeys(slider, actionsOf(viewer.axial));
slider.addEventListener("input", () => viewer.stack && viewer.showSlice(slider.max - slider.value));

for (const button of all("[data-show-side]", element)) {
  button.addEventListener("click", () => {
    side = button.dataset.showSide;
    query = {};
    open();
  });
}
for (const button of all("[data-enlarge]", element)) {
  button.addEventListener("click", () => {
    for (const pane of viewer.panes) pane.element.classList.toggle("large", pane.name === button.dataset.enlarge);
    press("data-enlarge", button.dataset.enlarge);
    viewer.redraw();
  });
}
for (const button of all("[data-zoom]", element)) {
  button.addEventListener("click", () => {
    for (const pane of viewer.panes) actionsOf(pane).zoom(ZOOM_STEP ** button.dataset.zoom);
  });
}
one("[data-whole]", element).addEventListener("click", () => viewer.stack && viewer.showWhole());
for (const box of all("[type=checkbox]", element)) {
  box.addEventListener("change", () => {
    viewer.shown[box.name] = box.checked;
    viewer.redraw();
  });
}
windowChoice.addEventListener("change", () => {
  const [width, level] = windowChoice.value.split(" ").map(Number);
  viewer.greyWindow = { width, level };
  viewer.redraw();
});
seriesChoice.addEventListener("change", () => {
  query = { series_uid: seriesChoice.value };
  open();
});
partChoice.addEventListener("change", () => {
  query = { series_uid: seriesChoice.value, part: partChoice.value };
  open({ keepView: true });
});
document.addEventListener("page:refreshed", () => {
  if (source === one("#viewer-source")) return;
  source = one("#viewer-source"); // There is a new analysis, or other images are held.
  open({ keepView: true });
});
open();
