// Records as they arrive, newest first.

import { pieces, send } from "./api.js";
import { fill, h } from "./dom.js";
import { counted } from "./format.js";
import { recordColumns } from "./records.js";
import { button, empty, problem, stack, table, tableRow } from "./widgets.js";

const [KEPT_ROWS, KEPT_CHARACTERS, DRAW_EVERY_MS] = [100, 32_000_000, 200];

/** @param {Topic} topic @param {AbortSignal} signal */
export function liveTail(topic, signal) {
  const columns = recordColumns(topic);
  const list = table("Live records", columns, []);
  const rows = /** @type {HTMLElement} */ (list.querySelector("tbody"));
  const content = stack(empty("Waiting for records.", "Those produced from now on appear here.", `echo '{"hello":"world"}' | esker produce ${topic.name} --url ${location.origin}`));
  const [state, failure, toggle] = [h("span", { class: "quiet" }), stack(), button("Pause", () => (following ? following.abort() : follow()))];
  /** @type {AbortController | null} */
  let following = null;
  /** @type {string[]} Lines that are not yet drawn. Only these are parsed, so that a busy topic costs little. */
  let waiting = [];
  /** @type {number[]} */
  const lengths = [];
  let seen = 0;

  function draw() {
    for (const line of waiting) {
      rows.prepend(tableRow(columns, JSON.parse(line)));
      lengths.unshift(line.length);
    }
    while (lengths.length > KEPT_ROWS || lengths.reduce((sum, length) => sum + length, 0) > KEPT_CHARACTERS) {
      rows.lastChild?.remove();
      lengths.pop();
    }
    if (waiting.length && !list.isConnected) fill(content, list);
    waiting = [];
    state.textContent = `${following ? "Live" : "Paused"}: ${counted(seen, "record")} seen${seen > lengths.length ? `, the newest ${lengths.length} shown` : ""}`;
  }

  /** @param {AbortSignal} stop */
  async function read(stop) {
    const query = { from: "latest", follow: "true", encoding: "base64" };
    const answer = await send(`topics/${topic.name}/records`, { signal: stop, query, accept: "application/x-ndjson" });
    const drawing = setInterval(draw, DRAW_EVERY_MS);
    let rest = "";
    try {
      for await (const piece of pieces(answer)) {
        const lines = piece.split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop() ?? "";
        const fault = lines.find((line) => line.startsWith('{"error"'));
        if (fault) throw new Error(JSON.parse(fault).error.message);
        const records = lines.filter(Boolean);
        seen += records.length;
        waiting = waiting.concat(records).slice(-KEPT_ROWS);
      }
    } finally {
      clearInterval(drawing);
    }
  }

  async function follow() {
    following = new AbortController();
    toggle.textContent = "Pause";
    fill(failure);
    await read(AbortSignal.any([signal, following.signal])).catch((error) => {
      fill(failure, problem(error instanceof TypeError ? "The connection broke. Resume goes on from the newest record." : error));
    });
    following = null;
    toggle.textContent = "Resume";
    draw();
  }

  follow();
  return stack(h("div", { class: "spread" }, state, toggle), failure, content);
}
