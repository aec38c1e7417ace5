// A chart of two columns of a query's result.

import { barChart, lineChart } from "./charts.js";
import { fill, h } from "./dom.js";
import { brief, cut } from "./format.js";
import { cellText, Numeral } from "./result.js";
import { field, note, select, stack } from "./widgets.js";

const MOST_BARS = 30;

/** @param {import("./result.js").Result} result */
export function resultChart({ columns, rows }) {
  const all = columns.map((_, index) => index);
  const numeric = all.filter((index) => rows.some((row) => row[index] instanceof Numeral));
  if (!numeric.length) return note("A chart needs a column of numbers, such as count(*).");
  const [across, up] = [all, numeric].map((indexes) => select(indexes.map((index) => columns[index].name)));
  up.selectedIndex = numeric[0] === 0 && numeric.length > 1 ? 1 : 0;
  const picture = stack();

  function draw() {
    const [x, y] = [across.selectedIndex, numeric[up.selectedIndex]];
    const label = `${columns[y].name} by ${columns[x].name}`;
    const known = rows.filter((row) => row[y] instanceof Numeral);
    const points = known.map((row) => ({ name: cut(cellText(row[x]), 200), text: cellText(row[y]), value: Number(cellText(row[y])) }));
    const isTime = /^(timestamp|date)/.test(columns[x].type);
    if (points.length < 2 || !(isTime || (numeric.includes(x) && points.length > MOST_BARS))) {
      fill(picture, barChart(label, points.slice(0, MOST_BARS)), points.length > MOST_BARS && note(`The first ${MOST_BARS} rows.`));
      return;
    }
    /** @param {string} time One without a zone is in UTC. */
    const parseTime = (time) => Date.parse(/T[\d:.]+$/.test(time) ? `${time}Z` : time);
    const placed = points.map(({ name, value }) => ({ at: isTime ? parseTime(name) : Number(name), value }));
    const line = placed.filter(({ at }) => Number.isFinite(at)).sort((a, b) => a.at - b.at);
    const chart = lineChart(label, { width: 1200, height: 260 });
    const formatX = isTime ? (/** @type {number} */ at) => new Date(at).toISOString().slice(0, 19).replace("T", " ") : brief;
    chart.show({ xs: line.map(({ at }) => at), series: [{ name: columns[y].name, values: line.map(({ value }) => value) }], formatX, formatY: brief });
    fill(picture, chart.element);
  }

  draw();
  return stack(h("div", { class: "row", onchange: draw }, field("Show", up), field("By", across)), picture);
}
