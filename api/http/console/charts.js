// Line and bar charts.

import { fill, h, svg } from "./dom.js";

/** @typedef {{xs: number[], series: {name: string, values: (number | null)[]}[], formatX: (x: number) => string, formatY: (y: number) => string}} Lines */

const [LEFT, RIGHT, TOP, BOTTOM] = [72, 6, 8, 22];

/** A round step of which about three cover the span. @param {number} span @param {number} base 1000, or 1024 for bytes. */
function stepFor(span, base) {
  const unit = base ** Math.floor(Math.log(span / 3) / Math.log(base));
  return unit * ([1, 2, 5, 10, 20, 50, 100, 200, 500].find((factor) => factor * unit >= span / 3) ?? base);
}

/**
 * The legend gives the values under the pointer, or where the arrow keys have moved; otherwise the last.
 * @param {string} label @param {{width: number, height: number, base?: number, leastTop?: number}} shape
 */
export function lineChart(label, { width, height, base = 1000, leastTop = 0 }) {
  /** @type {Lines} */
  let lines = { xs: [], series: [], formatX: String, formatY: String };
  /** @type {number | null} */
  let chosen = null;
  const legend = h("div", { class: "legend" });
  const picture = svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label, tabindex: 0, onpointermove, onkeydown });
  for (const name of ["pointerleave", "blur"]) picture.addEventListener(name, () => choose(null));

  /** @param {number} x */
  const across = (x) => LEFT + ((x - lines.xs[0]) / (lines.xs[lines.xs.length - 1] - lines.xs[0] || 1)) * (width - LEFT - RIGHT);

  /** @param {PointerEvent} event */
  function onpointermove(event) {
    const box = picture.getBoundingClientRect();
    const distances = lines.xs.map((x) => Math.abs(across(x) - ((event.clientX - box.left) / box.width) * width));
    choose(distances.indexOf(Math.min(...distances)));
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move) choose(Math.max(0, Math.min(lines.xs.length - 1, (chosen ?? lines.xs.length - 1) + move)));
  }

  /** @param {number | null} index */
  function choose(index) {
    chosen = index;
    draw();
  }

  function draw() {
    const { xs, series, formatX, formatY } = lines;
    if (!xs.length) return;
    const known = series.flatMap(({ values }) => values.filter((value) => value !== null));
    const [least, most] = [Math.min(0, ...known), Math.max(leastTop, ...known)];
    const step = stepFor(most - least || 1, base);
    const [low, high] = [Math.floor(least / step), Math.max(1, Math.ceil(most / step))];
    /** @param {number} y */
    const up = (y) => TOP + ((high - y / step) / (high - low)) * (height - TOP - BOTTOM);
    const levels = Array.from({ length: high - low + 1 }, (_, index) => (low + index) * step);
    const grid = levels.flatMap((y) => [
      svg("line", { x1: LEFT, x2: width - RIGHT, y1: up(y), y2: up(y) }),
      svg("text", { x: LEFT - 6, y: up(y) + 4, "text-anchor": "end" }, formatY(y)),
    ]);
    const marks = ["start", "middle", "end"].map((anchor, index) => {
      const x = xs[0] + (index / 2) * (xs[xs.length - 1] - xs[0]);
      return svg("text", { x: across(x), y: height - 4, "text-anchor": anchor }, formatX(x));
    });
    const paths = series.map(({ values }, number) => {
      // The stroke of no length makes a lone value a dot.
      const moves = values.map((y, index) => (y === null ? "" : `${values[index - 1] == null ? "M" : "L"}${across(xs[index])} ${up(y)}h0`));
      return svg("path", { class: `series-${number}`, d: moves.join("") });
    });
    const at = Math.min(chosen ?? xs.length, xs.length - 1);
    const cursor = chosen !== null && svg("line", { class: "cursor", x1: across(xs[at]), x2: across(xs[at]), y1: TOP, y2: height - BOTTOM });
    fill(picture, ...grid, ...marks, cursor, ...paths);
    const entries = series.map(({ name, values }, number) => {
      const value = values[at];
      return h("span", { class: `swatch series-${number}` }, `${name} ${value === null ? "–" : formatY(value)}`);
    });
    fill(legend, ...entries, chosen !== null && `at ${formatX(xs[at])}`);
  }

  /** @param {Lines} fresh Its `xs` ascend. */
  function show(fresh) {
    lines = fresh;
    draw();
  }
  return { element: h("div", {}, legend, picture), show };
}

/** A stretch of a track, between two shares of its width. @param {string} kind @param {number} from @param {number} to */
export function stretch(kind, from, to) {
  const element = h("div", { class: kind });
  Object.assign(element.style, { left: `min(${100 * from}%, 100% - 3px)`, width: `${100 * (to - from)}%` });
  return element;
}

/** @param {string} label @param {{name: string, value: number, text: string}[]} bars */
export function barChart(label, bars) {
  const values = bars.map(({ value }) => value);
  const least = Math.min(0, ...values);
  /** @param {number} value */
  const share = (value) => (value - least) / (Math.max(0, ...values) - least || 1);
  const lanes = bars.flatMap(({ name, value, text }) => [
    h("span", { title: name }, name),
    h("div", { class: "track" }, stretch("series-0", share(Math.min(0, value)), share(Math.max(0, value)))),
    h("span", { class: "number" }, text),
  ]);
  return h("div", { class: "lanes", role: "figure", "aria-label": label }, ...lanes);
}
