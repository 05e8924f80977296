// The pixels of one stack, within a fixed budget of memory.
//
// If the stack is larger than the budget, it holds every slice near the one on show, and evenly spread slices of the
// rest. The near ones make scrolling immediate, and the spread ones give the coronal and sagittal views their length.

const BUDGET_BYTES = 192 * 2 ** 20;
const NEAR_SHARE = 1 / 3;
const FIRST_COUNT = 16;
const REQUESTS = 4;
const RETRY_MS = 3000;

export class SliceStore {
  #pixels = new Map();
  #loading = new Set();
  #wanted = [];
  #aborter = new AbortController();
  /** By index, why a slice cannot be shown. */
  failures = new Map();

  /** `onChange` is called with the index of each slice that arrives or fails. */
  constructor(studyPath, stack, onChange) {
    this.studyPath = studyPath;
    this.stack = stack;
    this.onChange = onChange;
    const count = stack.slices.length;
    const largestBytes = Math.max(...stack.slices.map((slice) => 2 * slice.rows * slice.columns));
    const capacity = Math.floor(BUDGET_BYTES / largestBytes);
    this.nearCount = count <= capacity ? count : Math.ceil(capacity * NEAR_SHARE);
    this.spread = spreadOver(count, count <= capacity ? count : capacity - this.nearCount);
    const firstCount = Math.min(FIRST_COUNT, this.spread.length);
    this.sketch = spreadOver(this.spread.length, firstCount).map((place) => this.spread[place]);
  }

  /** A slice's HU as an Int16Array, or undefined if it is not held. */
  get(index) {
    return this.#pixels.get(index);
  }

  /** The indices of the slices that are held, from the feet up. */
  get held() {
    return [...this.#pixels.keys()].sort((first, second) => first - second);
  }

  get isLoading() {
    return this.#loading.size > 0;
  }

  /** Fetches the slices around this one first, and drops those that are no longer needed. */
  centreOn(centre) {
    const byDistance = [...this.stack.slices.keys()].sort((a, b) => Math.abs(a - centre) - Math.abs(b - centre));
    const near = byDistance.slice(0, this.nearCount);
    const wanted = new Set([...near.slice(0, FIRST_COUNT), ...this.sketch, ...near, ...this.spread]);
    for (const index of this.#pixels.keys()) if (!wanted.has(index)) this.#pixels.delete(index);
    this.#wanted = [...wanted];
    this.#fetchMore();
  }

  close() {
    this.#aborter.abort();
    this.#wanted = [];
    this.#pixels.clear();
  }

  #fetchMore() {
    for (const index of this.#wanted) {
      if (this.#loading.size >= REQUESTS) return;
      if (!this.#pixels.has(index) && !this.#loading.has(index) && !this.failures.has(index)) this.#fetch(index);
    }
  }

  async #fetch(index) {
    const { sop_instance_uid, frame } = this.stack.slices[index];
    const query = new URLSearchParams({ series_uid: this.stack.series_uid, sop_instance_uid });
    if (frame) query.set("frame", frame);
    this.#loading.add(index);
    try {
      const response = await request(`${this.studyPath}/pixels?${query}`, { signal: this.#aborter.signal });
      const pixels = new Int16Array(await response.arrayBuffer());
      if (this.#wanted.includes(index)) this.#pixels.set(index, pixels);
    } catch (error) {
      if (error instanceof Refusal) this.failures.set(index, error.message);
      else await new Promise((resume) => setTimeout(resume, RETRY_MS));
    }
    this.#loading.delete(index);
    if (this.#aborter.signal.aborted) return;
    this.#fetchMore();
    this.onChange(index);
  }
}

/** An answer that asking again will not change. Its message is a sentence for the reader. */
export class Refusal extends Error {}

/** Like `fetch`, but throws unless it succeeds. If the session has ended, it goes to the login page. */
export async function request(url, options) {
  const response = await fetch(url, options);
  if (response.ok) return response;
  if (response.status === 401) location.reload();
  if (response.status === 401 || response.status >= 500) throw new Error(response.statusText);
  const { detail } = await response.json();
  throw new Refusal(`${detail[0].toUpperCase()}${detail.slice(1)}.`);
}

function spreadOver(count, wanted) {
  return Array.from({ length: wanted }, (_, place) => Math.round((place * (count - 1)) / Math.max(wanted - 1, 1)));
}
