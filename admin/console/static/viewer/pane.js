// One canvas. It draws a section with a window, a zoom and a pan, and converts between the screen and millimetres.
import { one } from "../dom.js";
import { clamp } from "./geometry.js";
import { NO_DATA } from "./sections.js";

const FIELD_RANGE_MM = [20, 2500];
const COLOURS = { boxes: "#ffd60a", outline: "#4fe0c6", crosshair: "#63c3e0b0" };
const CROSSHAIR = { gapMm: 22, lengthPx: 14 };

export class Pane {
  /** An AxialView or a ReformatView. */
  view = null;
  section = null;
  centre = [0, 0];
  /** How many millimetres the shorter side of the canvas shows. */
  fieldMm = 200;
  #picture = document.createElement("canvas");
  #painted = {};

  constructor(element) {
    this.element = element;
    this.name = element.dataset.pane;
    this.canvas = one("canvas", element);
  }

  /** From the pane's millimetres to CSS pixels. */
  get #toScreen() {
    const { clientWidth, clientHeight } = this.canvas;
    return new DOMMatrix()
      .translate(clientWidth / 2, clientHeight / 2)
      .scale(Math.min(clientWidth, clientHeight) / this.fieldMm)
      .translate(-this.centre[0], -this.centre[1]);
  }

  #toPane([x, y]) {
    const point = this.#toScreen.inverse().transformPoint({ x, y });
    return [point.x, point.y];
  }

  /** The patient's (x, y, z) under a place on the canvas, or null while nothing is shown. */
  pointAt(place) {
    return this.section && this.view.toPatient(this.#toPane(place), this.section);
  }

  showAround(point, fieldMm) {
    this.centre = this.view.toPane(point);
    this.fieldMm = fieldMm;
  }

  showWhole({ low, high }) {
    const { clientWidth, clientHeight } = this.canvas;
    const [first, last] = [low, high].map((corner) => this.view.toPane(corner));
    const mmPerPixel = Math.max(Math.abs(last[0] - first[0]) / clientWidth, Math.abs(last[1] - first[1]) / clientHeight);
    this.centre = [0, 1].map((axis) => (first[axis] + last[axis]) / 2);
    this.fieldMm = 1.03 * mmPerPixel * Math.min(clientWidth, clientHeight);
  }

  pan([x, y]) {
    const scale = this.#toScreen.a;
    this.centre = [this.centre[0] - x / scale, this.centre[1] - y / scale];
  }

  /** Zooms in by `factor`, around a place on the canvas or else its middle. */
  zoom(factor, place) {
    const fixed = place ? this.#toPane(place) : this.centre;
    const fieldMm = clamp(this.fieldMm / factor, ...FIELD_RANGE_MM);
    this.centre = this.centre.map((value, axis) => fixed[axis] + ((value - fixed[axis]) * fieldMm) / this.fieldMm);
    this.fieldMm = fieldMm;
  }

  /** `shown` says which of the boxes, the outline and the crosshair at `point` to draw. */
  draw({ greyWindow, shown, point }) {
    const { canvas, section } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!section) return;
    const context = canvas.getContext("2d");
    const toScreen = this.#toScreen;
    const matrix = toScreen.multiply(section.matrix);
    context.setTransform(new DOMMatrix().scale(devicePixelRatio).multiply(matrix));
    context.drawImage(this.#paint(greyWindow), 0, 0);
    context.setTransform(new DOMMatrix().scale(devicePixelRatio));
    context.lineWidth = 1.3;
    for (const name of ["boxes", "outline", "crosshair"].filter((each) => shown[each])) {
      const path = new Path2D();
      if (name === "crosshair") addCrosshair(path, toScreen, this.view.toPane(point));
      else path.addPath(section[name], matrix);
      context.strokeStyle = COLOURS[name];
      context.stroke(path);
    }
  }

  #paint(greyWindow) {
    const { section } = this;
    if (this.#painted.section === section && this.#painted.greyWindow === greyWindow) return this.#picture;
    const { hu } = section;
    const image = new ImageData(section.width, section.height);
    const black = greyWindow.level - greyWindow.width / 2;
    const { data } = image;
    for (let at = 0; at < hu.length; at++) {
      data[4 * at] = data[4 * at + 1] = data[4 * at + 2] = ((hu[at] - black) * 255) / greyWindow.width;
      data[4 * at + 3] = hu[at] === NO_DATA ? 0 : 255;
    }
    Object.assign(this.#picture, { width: section.width, height: section.height });
    this.#picture.getContext("2d").putImageData(image, 0, 0);
    this.#painted = { section, greyWindow };
    return this.#picture;
  }
}

/** Four short lines that leave the point itself uncovered. */
function addCrosshair(path, toScreen, [across, down]) {
  const { x, y } = toScreen.transformPoint({ x: across, y: down });
  const gap = CROSSHAIR.gapMm * toScreen.a;
  const reach = gap + CROSSHAIR.lengthPx;
  for (const [right, lower] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    path.moveTo(x + right * gap, y + lower * gap);
    path.lineTo(x + right * reach, y + lower * reach);
  }
}
