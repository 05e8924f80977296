// The text on and around the panes. It always describes the pixels on show, even while another slice is on its way.
import { one } from "../dom.js";

export function writeCaptions(viewer) {
  const { element, stack, store, axial, greyWindow } = viewer;
  const write = (selector, text, within = element) => {
    const target = one(selector, within);
    if (target.textContent !== text) target.textContent = text;
  };
  const index = axial.section?.index ?? viewer.index;
  element.setAttribute("aria-busy", Boolean(store?.isLoading));
  write(".problem", viewer.problem || (store?.failures.get(viewer.index) ?? ""));
  write(".window", `W ${Math.round(greyWindow.width)}  L ${Math.round(greyWindow.level)}`);
  write(".image", stack ? imageName(stack, index) : "");
  write(".position", stack ? `${stack.slices.length - index} of ${stack.slices.length}` : "");
  write(".unfound", stack && !stack.is_focus_found ? "The gland was not located in this series" : "");
  for (const pane of viewer.panes) write(".hu", huText(viewer, pane), pane.element);
  if (!stack) return;
  const slider = one("[type=range]", element);
  slider.max = stack.slices.length - 1;
  slider.value = slider.max - viewer.index;
  slider.setAttribute("aria-valuetext", imageName(stack, viewer.index));
}

function imageName(stack, index) {
  const { image_number, frame } = stack.slices[index];
  const parts = [["Series", stack.series_number], ["Image", image_number], ["Frame", frame]];
  return parts.filter(([, number]) => number).map((part) => part.join(" ")).join(" · ");
}

function huText(viewer, pane) {
  const source = viewer.pointer?.pane === pane ? viewer.sourceAt(pane, viewer.pointer.place) : null;
  return source && source.hu !== null ? `${source.hu} HU` : "";
}
