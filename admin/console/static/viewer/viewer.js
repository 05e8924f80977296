// The viewer's state: one stack, one point in it, and the three panes through that point.
//
// A click on a pane sends the event "viewer:point" from the viewer's element, and it bubbles. Its detail is
// { series_uid, sop_instance_uid, frame, pixel: [x, y], patient_mm: [x, y, z], hu } of the nearest source slice.
import { all, one } from "../dom.js";
import { X, Y, Z, Stack, clamp } from "./geometry.js";
import { Pane } from "./pane.js";
import { AxialView, ReformatView } from "./sections.js";
import { Refusal, SliceStore, request } from "./slice_store.js";

const GLAND_FIELD_MM = 190;
const REFORMAT_EVERY_MS = 250;

export class Viewer {
  stack = null;
  store = null;
  /** The point that the panes share lies on the slice at this index, above this (x, y) of the patient. */
  index = 0;
  place = [0, 0];
  greyWindow = { width: 400, level: 40 };
  shown = { boxes: true, outline: true, crosshair: true };
  /** { pane, place } while the pointer is on a pane. */
  pointer = null;
  /** Why there is no stack. */
  problem = "";
  #stale = new Set();
  #isDrawQueued = false;
  #reformatTimer = null;
  #openings = 0;

  /** `onDraw` is called after each drawing, to bring the text around the panes up to date. */
  constructor(element, onDraw) {
    this.element = element;
    this.onDraw = onDraw;
    this.studyPath = element.dataset.study;
    this.panes = all("[data-pane]", element).map((pane) => new Pane(pane));
    [this.axial, this.coronal, this.sagittal] = this.panes;
    new ResizeObserver(() => this.redraw()).observe(one("canvas", element));
  }

  get point() {
    return [...this.place, this.stack.slices[this.index].zAt(...this.place)];
  }

  /** Opens a side's stack, or the one that `query` names. With `keepView`, the same series stays where it is. */
  async open(side, { query = {}, keepView = false } = {}) {
    const opening = ++this.#openings;
    let stack = null;
    let problem = "";
    try {
      const response = await request(`${this.studyPath}/sides/${side}/stack?${new URLSearchParams(query)}`);
      stack = new Stack(await response.json());
    } catch (error) {
      problem = error instanceof Refusal ? error.message : "The node does not answer. Load the page again.";
    }
    if (opening !== this.#openings) return;
    const isSame = stack && this.stack?.series_uid === stack.series_uid;
    const kept = keepView && isSame && this.stack.is_focus_found >= stack.is_focus_found ? this.point : null;
    this.problem = problem;
    this.#use(stack);
    if (kept) this.moveTo(kept);
    else if (stack) this.showGland();
    this.redraw(this.panes);
  }

  #use(stack) {
    const identity = (each) => JSON.stringify(each?.slices);
    if (identity(stack) !== identity(this.stack)) {
      this.store?.close();
      this.store = stack && new SliceStore(this.studyPath, stack, (index) => this.#onSlice(index));
    }
    this.stack = stack;
    if (!stack) return;
    this.axial.view = new AxialView(stack);
    this.coronal.view = new ReformatView(stack, X);
    this.sagittal.view = new ReformatView(stack, Y);
  }

  #onSlice(index) {
    const distance = (each) => Math.abs(each - this.index);
    if (!this.axial.section || distance(index) < distance(this.axial.section.index)) this.redraw([this.axial]);
    this.#reformatTimer ??= setTimeout(() => {
      this.#reformatTimer = null;
      this.redraw([this.coronal, this.sagittal]);
    }, REFORMAT_EVERY_MS);
  }

  showGland() {
    this.moveTo(this.stack.focus_mm);
    if (!this.stack.is_focus_found) return this.showWhole();
    for (const pane of this.panes) pane.showAround(this.point, GLAND_FIELD_MM);
  }

  showWhole() {
    for (const pane of this.panes) pane.showWhole(this.stack);
    this.redraw();
  }

  moveTo(point) {
    this.place = [point[X], point[Y]];
    this.showSlice(this.stack.indexAt(point));
    this.redraw(this.panes);
  }

  showSlice(index) {
    this.index = clamp(index, 0, this.stack.slices.length - 1);
    this.store.centreOn(this.index);
    this.redraw([this.axial]);
  }

  /** Moves a pane by `count` images: towards the feet, the back or the patient's left. */
  step(pane, count) {
    if (pane === this.axial) return this.showSlice(this.index - count);
    const { normal } = pane.view;
    const { low, high, pixelMm } = this.stack;
    this.place[normal] = clamp(this.place[normal] + count * Math.max(pixelMm, 1), low[normal], high[normal]);
    this.redraw([pane]);
  }

  /** The source pixel under a place on a pane, or null outside the scan. `hu` is null if its slice is not held. */
  sourceAt(pane, place) {
    const point = this.stack && pane.pointAt(place);
    if (!point) return null;
    const index = this.stack.indexAt(point);
    if (!this.stack.shows(index, point)) return null;
    const slice = this.stack.slices[index];
    const pixel = slice.toPixels(point[X], point[Y]);
    return {
      series_uid: this.stack.series_uid,
      sop_instance_uid: slice.sop_instance_uid,
      frame: slice.frame,
      pixel,
      patient_mm: [point[X], point[Y], point[Z]],
      hu: this.store.get(index)?.[Math.floor(pixel[1]) * slice.columns + Math.floor(pixel[0])] ?? null,
    };
  }

  click(pane, place) {
    const source = this.sourceAt(pane, place);
    if (!source) return;
    this.moveTo(source.patient_mm);
    this.element.dispatchEvent(new CustomEvent("viewer:point", { detail: source, bubbles: true }));
  }

  /** Draws every pane at the next frame. Those in `stale` get a new section first. */
  redraw(stale = []) {
    for (const pane of stale) this.#stale.add(pane);
    if (this.#isDrawQueued) return;
    this.#isDrawQueued = true;
    requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    this.#isDrawQueued = false;
    const { stack, greyWindow, shown, index } = this;
    const point = stack && this.point;
    for (const pane of this.#stale) pane.section = stack && pane.view.section(this.store, { index, point });
    this.#stale.clear();
    for (const pane of this.panes) pane.draw({ greyWindow, shown, point });
    this.onDraw(this);
  }
}
