// A function's or a connector's page: how it fares, its state, and its settings.

import { ask, send } from "./api.js";
import { h, refill } from "./dom.js";
import { count, cut } from "./format.js";
import { editor, stateBadge } from "./jobs.js";
import { card, confirmed, empty, field, figures, form, heading, keepFresh, link, note, pager, problem, stack, submit, table } from "./widgets.js";

/** @type {Column<Job["instances"][number]>[]} */
const INSTANCE_COLUMNS = [
  { title: "State", cell: stateBadge },
  { title: "Worker", kind: "mono", cell: (it) => it.worker ?? "–" },
  { title: "Backlog", kind: "number", cell: (it) => count(it.backlog) },
  { title: "Read", kind: "number", cell: (it) => count(it.read) },
];

/** @type {Column<StateEntry>[]} */
const STATE_COLUMNS = [
  { title: "Key", kind: "mono", cell: (it) => it.key ?? `base64:${it.key_base64}` },
  { title: "Value", kind: "mono", cell: (it) => cut(it.value_text ?? (it.value_base64 ? `base64:${it.value_base64}` : ""), 200) },
  { title: "Counter", kind: "number", cell: (it) => (it.counter === undefined ? "" : count(it.counter)) },
];

/** @param {string} label @param {(string | null | undefined)[]} topics */
const topicLinks = (label, topics) => topics.flatMap((topic) => (topic ? [` · ${label} `, link(`topics/${topic}`, topic)] : []));

/** @param {Job} job */
function summary(job) {
  const letters = topicLinks("dead letters in", [job.dead_lettered ? job.settings.dead_letter_topic : null]);
  const numbers = { Backlog: job.backlog, Read: job.read, Written: job.written, "Dead letters": job.dead_lettered };
  return [
    h("p", {}, stateBadge(job), ` ${job.type}`, ...topicLinks("reads", job.inputs), ...topicLinks("writes", [job.output]), ...letters),
    job.error && problem(job.error),
    figures(Object.fromEntries(Object.entries(numbers).map(([name, value]) => [name, count(value)]))),
    job.last_dead_letter && note(`The last dead letter: ${job.last_dead_letter}`),
    card("Instances", table("Instances", INSTANCE_COLUMNS, job.instances)),
  ];
}

/** @param {string} path @param {AbortSignal} signal */
async function stateCard(path, signal) {
  const prefix = h("input", {});
  const pages = pager(async (/** @type {string} */ after) => {
    const { entries, next } = await ask(`${path}/state`, { signal, query: { prefix: prefix.value, after: after || null, limit: 20 } });
    return { content: entries.length ? table("State", STATE_COLUMNS, entries) : empty("Nothing here.", "No key begins so."), next };
  });
  await pages.start("");
  const search = async () => void (await pages.start(""));
  return card("State", form(search, h("div", { class: "row" }, field("Keys that begin with", prefix, true), submit("Show"))), pages.element);
}

/** @param {string} kind @param {string} namespace @param {string} name @param {AbortSignal} signal */
export async function jobPage(kind, namespace, name, signal) {
  const [path, live, toggle] = [`${kind}/${namespace}/${name}`, stack(), submit("Pause")];
  /** @returns {Promise<Job>} */
  async function refresh() {
    const job = await ask(path, { signal });
    refill(live, ...summary(job));
    toggle.textContent = job.state === "paused" ? "Resume" : "Pause";
    return job;
  }
  async function pauseOrResume() {
    await send(`${path}/${toggle.textContent?.toLowerCase()}`, { body: "" });
    await refresh();
    return undefined;
  }
  async function remove() {
    if (!(await confirmed(`Delete ${name}?`, "Its position and its state go with it. Its topics stay.", "Delete"))) return undefined;
    await send(path, { method: "DELETE" });
    location.hash = `#/functions/${namespace}`;
    return undefined;
  }
  const job = await refresh();
  const settings = editor(namespace, () => name, refresh);
  settings.show(job.settings);
  return [
    heading(name, namespace),
    h("div", { class: "row" }, form(pauseOrResume, toggle), form(remove, submit("Delete"))),
    keepFresh(signal, refresh),
    live,
    job.type === "wasm" && (await stateCard(path, signal)),
    card("Settings", note("A module or a secret that you leave out stays as it is."), settings.element),
  ];
}
