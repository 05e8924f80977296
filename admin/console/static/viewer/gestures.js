// Turns the mouse, the trackpad, touch and the keys into a pane's actions. A place is [x, y] on the canvas.

const WHEEL_PX_PER_STEP = 40;
const CLICK_PX = 4;
export const ZOOM_STEP = 1.25;
const KEY_STEPS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, PageDown: 10, PageUp: -10 };
const KEY_ZOOMS = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP };

/** `actions` has step(count), zoom(factor, place), pan(move), adjustWindow(move), hover(place) and click(place). */
export function watchGestures(canvas, actions) {
  const placeOf = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  watchWheel(canvas, actions, placeOf);
  watchPointer(canvas, actions, placeOf);
  watchKeys(canvas, actions);
}

/** Down goes the same way as the wheel. */
export function watchKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in KEY_STEPS) actions.step(KEY_STEPS[event.key]);
    else if (event.key in KEY_ZOOMS) actions.zoom(KEY_ZOOMS[event.key]);
    else return;
    event.preventDefault();
  });
}

/** A notch of a wheel is one slice. A trackpad's many small moves add up to one, and no event is more than one. */
function watchWheel(canvas, actions, placeOf) {
  let travelled = 0;
  function onWheel(event) {
    event.preventDefault();
    const isInPixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL;
    const move = isInPixels ? event.deltaY : Math.sign(event.deltaY) * WHEEL_PX_PER_STEP;
    if (event.ctrlKey) {
      const steps = Math.sign(move) * Math.min(Math.abs(move) / WHEEL_PX_PER_STEP, 1);
      return actions.zoom(ZOOM_STEP ** -steps, placeOf(event));
    }
    travelled = move * travelled < 0 ? move : travelled + move;
    if (Math.abs(travelled) < WHEEL_PX_PER_STEP) return;
    actions.step(Math.sign(travelled));
    travelled = 0;
  }
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

function watchPointer(canvas, actions, placeOf) {
  let press = null;
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    press = { last: placeOf(event), isWindowing: event.button === 2 || event.shiftKey, isDrag: false };
  });
  canvas.addEventListener("pointermove", (event) => {
    const place = placeOf(event);
    actions.hover(place);
    if (!press) return;
    const move = [place[0] - press.last[0], place[1] - press.last[1]];
    press.isDrag ||= Math.hypot(...move) > CLICK_PX;
    if (!press.isDrag) return;
    press.last = place;
    if (press.isWindowing) actions.adjustWindow(move);
    else actions.pan(move);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (press && !press.isDrag && event.button === 0) actions.click(placeOf(event));
    press = null;
  });
  canvas.addEventListener("pointercancel", () => (press = null));
  canvas.addEventListener("pointerleave", () => actions.hover(null));
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
}
