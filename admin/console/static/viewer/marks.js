// Lesions' boxes and outlines, as paths in the pixels of a section.

/** The border of the pixels that are set in a mask. */
function borderOf(mask, width) {
  const path = new Path2D();
  const line = (x0, y0, x1, y1) => {
    path.moveTo(x0, y0);
    path.lineTo(x1, y1);
  };
  for (let at = mask.indexOf(1); at >= 0; at = mask.indexOf(1, at + 1)) {
    const x = at % width;
    const y = (at - x) / width;
    if (!mask[at - width]) line(x, y, x + 1, y);
    if (!mask[at + width]) line(x, y + 1, x + 1, y + 1);
    if (x === 0 || !mask[at - 1]) line(x, y, x, y + 1);
    if (x === width - 1 || !mask[at + 1]) line(x + 1, y, x + 1, y + 1);
  }
  return path;
}

/** The marks on a source slice. */
export function axialMarks(stack, index) {
  const { rows, columns } = stack.slices[index];
  const mask = new Uint8Array(rows * columns);
  const boxes = new Path2D();
  for (const mark of stack.marks.filter((each) => each.index === index)) {
    for (const [row, start, stop] of mark.outline_runs) mask.fill(1, row * columns + start, row * columns + stop);
    if (!mark.box_px) continue;
    const [x0, y0, x1, y1] = mark.box_px;
    boxes.rect(x0, y0, x1 - x0, y1 - y0);
  }
  return { boxes, outline: borderOf(mask, columns) };
}

/** The marks where a reformat's `grid` cuts them. A mark reaches halfway to the next slice on each side. */
export function reformatMarks(stack, grid) {
  const mask = new Uint8Array(grid.width * grid.height);
  const bounds = new Map();
  for (const mark of stack.marks) {
    const [below, here, above] = [-1, 0, 1].map((step) =>
      grid.crossing(stack.slices[mark.index + step] ?? stack.slices[mark.index]),
    );
    for (let x = 0; x < grid.width; x++) {
      const column = here.column + x * here.columnStep;
      const row = here.row + x * here.rowStep;
      const top = (here.level(x) + above.level(x)) / 2;
      const bottom = (here.level(x) + below.level(x)) / 2;
      if (isInBox(mark.box_px, column, row)) {
        const [x0, y0, x1, y1] = bounds.get(mark.lesion) ?? [x, top, x, bottom];
        bounds.set(mark.lesion, [Math.min(x0, x), Math.min(y0, top), Math.max(x1, x + 1), Math.max(y1, bottom)]);
      }
      if (!isInRuns(mark.outline_runs, column, row)) continue;
      for (let y = Math.round(top); y < Math.round(bottom); y++) mask[y * grid.width + x] = 1;
    }
  }
  const boxes = new Path2D();
  for (const [x0, y0, x1, y1] of bounds.values()) boxes.rect(x0, y0, x1 - x0, y1 - y0);
  return { boxes, outline: borderOf(mask, grid.width) };
}

const isInBox = (box, column, row) => box && column >= box[0] && row >= box[1] && column < box[2] && row < box[3];

function isInRuns(runs, column, row) {
  const wanted = Math.floor(row);
  return runs.some((run) => run[0] === wanted && column >= run[1] && column < run[2]);
}
