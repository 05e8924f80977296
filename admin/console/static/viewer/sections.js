// What a pane shows: a grid of HU with its marks, and the matrix from its pixels to the pane's millimetres.
//
// Every view follows the radiological convention, however the patient lay and the pixels are stored.
import { X, Y, Z, clamp, halfThickness } from "./geometry.js";
import { axialMarks, reformatMarks } from "./marks.js";

export const NO_DATA = -32768;
const LONGEST_REFORMAT_PX = 900;

/** The source slices themselves. The patient's left is on the right, and the front is at the top. */
export class AxialView {
  constructor(stack) {
    this.stack = stack;
    const [first] = stack.slices;
    const rise = (x, y) => first.zAt(x, y) - first.zAt(0, 0);
    this.stretch = [Math.hypot(1, rise(1, 0)), Math.hypot(1, rise(0, 1))]; // A tilted slice keeps its true size.
  }

  toPane([x, y]) {
    return [x * this.stretch[X], y * this.stretch[Y]];
  }

  toPatient([across, down], section) {
    const x = across / this.stretch[X];
    const y = down / this.stretch[Y];
    return [x, y, this.stack.slices[section.index].zAt(x, y)];
  }

  /** The slice at `index`, or while that is on its way the nearest that is held. Null if there is none to show. */
  section(store, { index: wanted }) {
    if (store.failures.has(wanted)) return null;
    const [index] = store.held.sort((a, b) => Math.abs(a - wanted) - Math.abs(b - wanted));
    if (index === undefined) return null;
    const slice = this.stack.slices[index];
    const steps = [slice.column_step_mm, slice.row_step_mm, slice.toPatient(0, 0)];
    const matrix = new DOMMatrix(steps.flatMap((step) => this.toPane(step)));
    const marks = axialMarks(this.stack, index);
    return { hu: store.get(index), width: slice.columns, height: slice.rows, matrix, index, ...marks };
  }
}

/** A true coronal (`axis` is X) or sagittal (Y) plane through the slices' own positions. The head is at the top. */
export class ReformatView {
  constructor(stack, axis) {
    this.stack = stack;
    this.axis = axis;
    this.normal = axis === X ? Y : X;
  }

  toPane(point) {
    return [point[this.axis], -point[Z]];
  }

  toPatient([across, down], section) {
    return this.axis === X ? [across, section.at, -down] : [section.at, across, -down];
  }

  section(store, { point }) {
    const { stack } = this;
    const at = point[this.normal];
    const grid = new Grid(stack, this.axis, at);
    const hu = new Int16Array(grid.width * grid.height).fill(NO_DATA);
    const isBroken = (index) => stack.slices[index].gap_above || store.failures.has(index);
    let below = null;
    for (const index of store.held) {
      const slice = stack.slices[index];
      const crossing = grid.crossing(slice);
      const line = { index, level: crossing.level, hu: sample(slice, store.get(index), crossing, grid.width) };
      const reach = halfThickness(slice) / grid.stepMm;
      const isBridged = below && !range(below.index, index).some(isBroken);
      fill(hu, grid, shifted(line, -reach), isBridged ? line : shifted(line, reach));
      if (isBridged) fill(hu, grid, line, below);
      below = line;
    }
    const matrix = new DOMMatrix([grid.stepMm, 0, 0, grid.stepMm, grid.leftMm, -grid.topMm]);
    return { hu, width: grid.width, height: grid.height, matrix, at, ...reformatMarks(stack, grid) };
  }
}

/** The pixels of a reformat. */
class Grid {
  constructor(stack, axis, at) {
    const margin = halfThickness(stack.slices[0]);
    const widthMm = stack.high[axis] - stack.low[axis];
    const heightMm = stack.high[Z] - stack.low[Z] + 2 * margin;
    this.stepMm = Math.max(Math.min(stack.pixelMm, 1), Math.max(widthMm, heightMm) / LONGEST_REFORMAT_PX);
    this.width = Math.ceil(widthMm / this.stepMm);
    this.height = Math.ceil(heightMm / this.stepMm);
    this.leftMm = stack.low[axis];
    this.topMm = stack.high[Z] + margin;
    this.placeOf = (x) => {
      const across = this.leftMm + (x + 0.5) * this.stepMm;
      return axis === X ? [across, at] : [at, across];
    };
  }

  /** The line along which a slice crosses the grid: its source pixel, and its `level` in rows, at each column. */
  crossing(slice) {
    const [[column, row], [nextColumn, nextRow]] = [0, 1].map((x) => slice.toPixels(...this.placeOf(x)));
    const [first, next] = [0, 1].map((x) => (this.topMm - slice.zAt(...this.placeOf(x))) / this.stepMm);
    const level = (x) => first + x * (next - first);
    return { column, row, columnStep: nextColumn - column, rowStep: nextRow - row, level };
  }
}

const range = (start, stop) => Array.from({ length: stop - start }, (_, step) => start + step);
const shifted = (line, rows) => ({ hu: line.hu, level: (x) => line.level(x) + rows });

/** A slice's HU along a crossing, interpolated in its plane. NaN outside its field. */
function sample(slice, pixels, crossing, width) {
  const { rows, columns } = slice;
  const hu = new Float32Array(width).fill(NaN);
  for (let x = 0; x < width; x++) {
    const column = crossing.column + x * crossing.columnStep;
    const row = crossing.row + x * crossing.rowStep;
    if (!slice.holds(column, row)) continue;
    const across = clamp(column - 0.5, 0, columns - 1.001);
    const down = clamp(row - 0.5, 0, rows - 1.001);
    const at = Math.floor(down) * columns + Math.floor(across);
    const upper = mix(pixels[at], pixels[at + 1], across % 1);
    const lower = mix(pixels[at + columns], pixels[at + columns + 1], across % 1);
    hu[x] = mix(upper, lower, down % 1);
  }
  return hu;
}

const mix = (from, to, share) => from + (to - from) * share;

/** Fills the rows between two lines, by interpolation. */
function fill(hu, { width, height }, upper, lower) {
  for (let x = 0; x < width; x++) {
    if (Number.isNaN(upper.hu[x] + lower.hu[x])) continue;
    const top = upper.level(x);
    const bottom = lower.level(x);
    for (let y = Math.max(Math.ceil(top - 0.5), 0); y + 0.5 < bottom && y < height; y++) {
      hu[y * width + x] = Math.round(mix(upper.hu[x], lower.hu[x], (y + 0.5 - top) / (bottom - top)));
    }
  }
}
