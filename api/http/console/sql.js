// The SQL editor.

import { ask, send } from "./api.js";
import { fill, h } from "./dom.js";
import { counted, cut, duration } from "./format.js";
import { cellText, Numeral, readResult } from "./result.js";
import { resultChart } from "./result-chart.js";
import { button, card, download, empty, field, form, heading, note, stack, submit, table } from "./widgets.js";

const CELL_CHARACTERS = 1000;

/** @param {unknown} cell */
function shown(cell) {
  if (cell === null) return h("em", { class: "quiet" }, "null");
  if (cell instanceof Numeral) return cell.text;
  const text = cut(cellText(cell), CELL_CHARACTERS);
  return h("span", { class: "clipped", title: text }, text);
}

/** @param {import("./result.js").Result} result */
function resultTable({ columns, rows }) {
  /** @type {Column<unknown[]>[]} */
  const described = columns.map(({ name }, index) => ({
    title: name,
    kind: rows.some((row) => row[index] instanceof Numeral) ? "number" : undefined,
    cell: (row) => shown(row[index]),
  }));
  const element = table("Result", described, rows);
  element.classList.add("tall");
  return element;
}

/**
 * The server's own CSV, which has every row and in which no cell is a formula.
 * @param {string} body @param {AbortSignal} signal
 */
function downloadForm(body, signal) {
  async function save() {
    const answer = await send("sql", { signal, body, accept: "text/csv" });
    const text = await answer.blob().catch(() => Promise.reject(new Error("The query failed before its last row, so nothing was saved.")));
    // Without a byte order mark, Excel misreads UTF-8.
    download(new Blob(["\ufeff", text], { type: "text/csv" }), "result.csv");
    return undefined;
  }
  return form(save, h("button", { type: "submit", title: "Runs the query again, for every row" }, "Download CSV"));
}

/** @param {string | null} given From a link. It is shown, and not run. @param {AbortSignal} signal */
export async function sqlPage(given, signal) {
  // So that a token is asked for now, and not once a query has been typed.
  await ask("tenants", { signal });
  const editor = h("textarea", { rows: 7, spellcheck: "false", required: true, "aria-keyshortcuts": "/", placeholder: "select country, sum(total) from orders group by 1" });
  editor.value = given ?? sessionStorage.getItem("query") ?? "";
  editor.addEventListener("input", () => sessionStorage.setItem("query", editor.value));
  const hint = "A topic is the table tenant.namespace.topic, or its name alone in public/default. Its JSON fields are columns.";
  const output = stack(empty("Nothing has run yet.", hint, "show tables"));
  let running = new AbortController();
  const cancel = button("Cancel", () => running.abort());
  cancel.disabled = true;

  async function run() {
    const [body, began] = [JSON.stringify({ query: editor.value }), performance.now()];
    running = new AbortController();
    cancel.disabled = false;
    fill(output, note("Running…"));
    const result = await send("sql", { signal: AbortSignal.any([signal, running.signal]), body })
      .then(readResult)
      .finally(() => {
        cancel.disabled = true;
        fill(output, running.signal.aborted && note("Cancelled."));
      });
    const took = `${result.isCut ? "The first " : ""}${counted(result.rows.length, "row")} in ${duration((performance.now() - began) / 1000)}`;
    const top = h("div", { class: "spread" }, h("p", { class: "quiet", role: "status" }, took), downloadForm(body, signal));
    const rows = result.rows.length ? resultTable(result) : empty("No rows.", "Try a wider condition.");
    fill(output, card("Result", top, rows), result.rows.length > 0 && card("Chart", resultChart(result)));
    return undefined;
  }

  const controls = h("div", { class: "row" }, submit("Run"), cancel, note("Ctrl+Enter runs it, over hot and cold records alike."));
  return [heading("SQL"), h("div", { class: "card" }, form(run, field("Query", editor), controls)), output];
}
