// A subscription's page: its backlog, its consumers, seeking, and its dead letters.

import { ask, unless } from "./api.js";
import { browser } from "./browse.js";
import { h, refill } from "./dom.js";
import { count, counted, duration, position } from "./format.js";
import { ranges } from "./ranges.js";
import { headersOf } from "./records.js";
import { badge, card, confirmed, empty, field, figures, form, heading, keepFresh, link, note, stack, submit, table } from "./widgets.js";

/** @type {Column<Subscription["consumers"][number]>[]} */
const CONSUMER_COLUMNS = [
  { title: "Consumer", kind: "mono", cell: (it) => it.name },
  { title: "State", cell: (it) => (it.active ? badge("good", "active") : badge("warn", "silent or standing by")) },
  { title: "In flight", kind: "number", cell: (it) => count(it.in_flight) },
];

/** @type {Column<Subscription["topics"][number]>[]} */
const TOPIC_COLUMNS = [
  { title: "Topic", cell: (it) => link(`topics/${it.topic}`, it.topic) },
  { title: "At offset", kind: "number", cell: (it) => String(it.next_offset) },
  { title: "Backlog", kind: "number", cell: (it) => count(it.backlog) },
];

/** @type {Column<StoredRecord>[]} */
const LETTER_COLUMNS = Object.entries({ Subscription: "origin-subscription", "Was offset": "origin-offset", Reason: "reason" }).map(([title, header]) => ({
  title,
  cell: (record) => h("span", { class: "clipped" }, headersOf(record).findLast(([name]) => name === `esker-${header}`)?.[1]),
}));

/** @param {string} path @param {() => Promise<unknown>} refresh */
function seekForm(path, refresh) {
  const to = h("input", { required: true, placeholder: "earliest, latest, 1200, or 2026-01-31 15:04" });
  async function seek() {
    const target = position(to.value);
    const consequence = "Everything before it counts as acknowledged. Everything from there on is delivered, even if it was acknowledged.";
    if (!(await confirmed(`Seek to ${target}?`, consequence, "Seek"))) return undefined;
    const { backlog } = await ask(`${path}/seek`, { body: JSON.stringify({ to: target }) });
    await refresh();
    return `Moved. The backlog is ${counted(backlog, "record")}.`;
  }
  return form(seek, h("div", { class: "row" }, field("Offset or time (UTC)", to, true), submit("Seek")));
}

/** @param {string} path @param {() => Promise<unknown>} refresh */
function redriveForm(path, refresh) {
  const limit = h("input", { type: "number", min: 1, placeholder: "All" });
  async function redrive() {
    const consequence = "Those that have not been sent back before are delivered again, oldest first, to this subscription alone.";
    if (!(await confirmed("Send dead letters back?", consequence, "Send back"))) return undefined;
    const { redriven } = await ask(`${path}/redrive`, { body: JSON.stringify(limit.value ? { limit: Number(limit.value) } : {}) });
    await refresh();
    return redriven ? `Sent back ${counted(redriven, "record")}.` : "None was left to send back.";
  }
  return form(redrive, h("div", { class: "row" }, field("How many", limit), submit("Send back")));
}

/** @param {Subscription} subscription @param {HTMLElement} redrive @param {AbortSignal} signal */
async function deadLetters({ name, topic, namespace, config }, redrive, signal) {
  const letters = config.dead_letter_topic ?? (topic ? `${topic}-${name}-DLQ` : `${namespace}/${name}-DLQ`);
  /** @type {Topic | null} */
  const found = await ask(`topics/${letters}`, { signal }).catch(unless(404));
  if (found && found.end_offset > found.start_offset) {
    const kept = note("They stay in ", link(`topics/${letters}`, letters), ", also once they have been sent back.");
    return [kept, await browser(found, signal, LETTER_COLUMNS), redrive];
  }
  if (config.max_deliveries) return [empty("No dead letters.", `A record comes here after failing ${counted(config.max_deliveries, "time")}.`)];
  const command = `esker subscription update ${topic ?? namespace} ${name} --max-deliveries 5 --url ${location.origin}`;
  return [empty("Failing records are delivered again without end.", "To set them aside instead:", command)];
}

/** @param {string} path @param {AbortSignal} signal */
export async function subscriptionPage(path, signal) {
  const [totals, place, consumers, letters] = [stack(), h("div", { class: "stack tall" }), stack(), stack()];
  const redrive = redriveForm(path, refresh);
  let hadLetters = /** @type {boolean | null} */ (null);
  async function refresh() {
    /** @type {Subscription} */
    const it = await ask(path, { signal });
    const oldest = it.oldest_age_seconds === null ? "–" : duration(it.oldest_age_seconds);
    const counts = { "In flight": it.in_flight, Delayed: it.delayed, Acknowledged: it.acked, Redeliveries: it.redeliveries, "Dead letters": it.dead_lettered };
    refill(totals, figures({ Backlog: count(it.backlog), Oldest: oldest, ...Object.fromEntries(Object.entries(counts).map(([name, value]) => [name, count(value)])) }));
    refill(place, ...(it.topic ? ranges(await ask(`topics/${it.topic}`, { signal }), [it]) : [table("Topics", TOPIC_COLUMNS, it.topics)]));
    const command = `esker consume ${it.topic ?? it.namespace} --subscription ${it.name} --type ${it.type} --url ${location.origin}`;
    refill(consumers, it.consumers.length ? table("Consumers", CONSUMER_COLUMNS, it.consumers) : stack(note("None is attached. Start one:"), h("pre", {}, command)));
    if (hadLetters !== it.dead_lettered > 0) {
      hadLetters = it.dead_lettered > 0;
      const forbidden = [empty("You may not read its dead letters.", "Ask for the right to consume their topic.")];
      refill(letters, ...((await deadLetters(it, redrive, signal).catch(unless(403))) ?? forbidden));
    }
    return it;
  }
  const { name, type, topic, namespace } = await refresh();
  return [
    h("div", { class: "spread" }, heading(name, topic ?? namespace), note(`A subscription of the type ${type}`)),
    keepFresh(signal, refresh),
    totals,
    card("Its place", place),
    h("div", { class: "columns" }, card("Seek", seekForm(path, refresh)), card("Consumers", consumers)),
    card("Dead letters", letters),
  ];
}
