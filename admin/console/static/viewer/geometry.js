// Where slices lie in the patient. As on the server, the patient's x grows to the left, y to the back and z to the
// head, in mm, and pixel (0, 0) is the outer corner of a slice's first pixel.

export const X = 0;
export const Y = 1;
export const Z = 2;
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export class Slice {
  /** `described` is a slice of the API's stack. */
  constructor(described) {
    Object.assign(this, described, described.plane);
  }

  toPatient(column, row) {
    return this.origin_mm.map(
      (origin, axis) => origin + (column - 0.5) * this.column_step_mm[axis] + (row - 0.5) * this.row_step_mm[axis],
    );
  }

  /** The pixel position at which the head-to-foot line through the patient's (x, y) meets this slice. */
  toPixels(x, y) {
    const [columnX, columnY] = this.column_step_mm;
    const [rowX, rowY] = this.row_step_mm;
    const determinant = columnX * rowY - columnY * rowX;
    const fromX = x - this.origin_mm[X];
    const fromY = y - this.origin_mm[Y];
    return [(fromX * rowY - fromY * rowX) / determinant + 0.5, (fromY * columnX - fromX * columnY) / determinant + 0.5];
  }

  /** Its height above (x, y), which varies if it is tilted. */
  zAt(x, y) {
    return this.toPatient(...this.toPixels(x, y))[Z];
  }

  holds(column, row) {
    return column >= 0 && row >= 0 && column < this.columns && row < this.rows;
  }

  get corners() {
    return [0, this.columns].flatMap((column) => [0, this.rows].map((row) => this.toPatient(column, row)));
  }
}

export class Stack {
  /** `described` is the API's stack. */
  constructor(described) {
    Object.assign(this, described);
    this.slices = described.slices.map((slice) => new Slice(slice));
    const corners = this.slices.flatMap((slice) => slice.corners);
    this.low = [X, Y, Z].map((axis) => corners.reduce((low, corner) => Math.min(low, corner[axis]), Infinity));
    this.high = [X, Y, Z].map((axis) => corners.reduce((high, corner) => Math.max(high, corner[axis]), -Infinity));
    const [first] = this.slices;
    this.pixelMm = Math.min(Math.hypot(...first.column_step_mm), Math.hypot(...first.row_step_mm));
  }

  /** The index of the slice that is nearest to a point. */
  indexAt([x, y, z]) {
    const distances = this.slices.map((slice) => Math.abs(slice.zAt(x, y) - z));
    return distances.indexOf(Math.min(...distances));
  }

  /** Whether the scan shows a point that is nearest to this slice: not so beyond its ends, or in a gap. */
  shows(index, [x, y, z]) {
    const slice = this.slices[index];
    const above = z - slice.zAt(x, y);
    const below = this.slices[index - 1];
    const isBridged = above > 0 ? index < this.slices.length - 1 && !slice.gap_above : below && !below.gap_above;
    return slice.holds(...slice.toPixels(x, y)) && (isBridged || Math.abs(above) <= halfThickness(slice));
  }
}

export const halfThickness = (slice) => (slice.thickness_mm ?? 1) / 2;
