// The first page: health, traffic, nodes, shards and links.

import { ask, unless } from "./api.js";
import { lineChart } from "./charts.js";
import { h, refill } from "./dom.js";
import { brief, count, counted, duration, size } from "./format.js";
import { badge, card, empty, figures, heading, keepFresh, link, note, problem, stack, table } from "./widgets.js";

/** What is wrong, worst first. @param {Cluster} cluster @param {ClusterLink[]} links @returns {{tone: "bad" | "warn", text: string}[]} */
function findings({ stale, nodes, shards, under_replicated_segments: short }, links) {
  const closed = shards.filter((shard) => !shard.serving).length;
  const down = nodes.filter((node) => node.state === "down").map((node) => node.address ?? node.id);
  const failure = shards.find((shard) => shard.offload_failure)?.offload_failure;
  const bad = [closed > 0 && `${counted(closed, "shard")} not serving. The owner's log says what it waits for.`];
  const warnings = [
    stale && "etcd does not answer. This is the last that was known.",
    failure && `Records are not reaching the bucket: ${failure}`,
    down.length > 0 && `Down: ${down.join(", ")}. Start it again, or drain it if it is gone for good.`,
    short > 0 && `${counted(short, "segment")} with fewer copies than the write quorum.`,
    ...links.map(({ name, state, error }) => error && `The link to ${name} is ${state}: ${error}`),
  ];
  return [...bad, ...warnings].flatMap((text, index) => (text ? [{ tone: index < bad.length ? "bad" : "warn", text }] : []));
}

/** @type {Column<Cluster["nodes"][number]>[]} */
const NODE_COLUMNS = [
  { title: "Node", kind: "mono", cell: (node) => node.address ?? "standalone" },
  { title: "State", cell: ({ state }) => badge(state === "up" ? "good" : state === "down" ? "bad" : "warn", state) },
  { title: "Roles", cell: (node) => node.roles.join(", ") },
  { title: "Zone", cell: (node) => node.zone || "–" },
  { title: "Version", cell: (node) => node.version },
  { title: "Shards", kind: "number", cell: (node) => count(node.shards) },
  { title: "Hot segments", kind: "number", cell: (node) => count(node.hot_segments) },
];

/** @type {Column<ClusterLink>[]} */
const LINK_COLUMNS = [
  { title: "To", cell: (it) => it.name },
  { title: "State", cell: ({ state }) => badge(state === "up" ? "good" : state === "paused" ? "warn" : "bad", state) },
  { title: "Namespaces", cell: (it) => it.namespaces.join(", ") || "none" },
  { title: "Records behind", kind: "number", cell: (it) => count(it.lag_records) },
  { title: "Lag", kind: "number", cell: (it) => duration(it.lag_seconds) },
];

/** @param {Cluster} cluster */
function shardTable({ nodes, shards }) {
  const addresses = new Map(nodes.map((node) => [node.id, node.address ?? "standalone"]));
  /** @type {Column<Cluster["shards"][number]>[]} */
  const columns = [
    { title: "Shard", kind: "mono", cell: (shard) => shard.id },
    { title: "State", cell: (shard) => (shard.serving ? badge("good", "serving") : badge("bad", "not serving")) },
    { title: "Owner", kind: "mono", cell: (shard) => addresses.get(shard.owner ?? "") ?? "none" },
    { title: "Load", kind: "number", cell: (shard) => `${size(shard.load_bytes_per_second)}/s` },
    { title: "Hot", kind: "number", cell: (shard) => size(shard.hot_bytes) },
    { title: "Offload lag", kind: "number", cell: (shard) => duration(shard.offload_lag_seconds) },
  ];
  return table("Shards", columns, shards);
}

function trafficCharts() {
  const shape = { width: 370, height: 170 };
  const bytes = lineChart("Bytes a second, in and out", { ...shape, base: 1024, leastTop: 3 });
  const records = lineChart("Records a second, in and out", { ...shape, leastTop: 3 });
  const latency = lineChart("Append latency, median and 99th percentile", { ...shape, leastTop: 0.001 });
  const caption = note();
  /** @param {Traffic} traffic */
  function show({ steps, step_seconds, silent_nodes }) {
    const xs = steps.map((step) => Date.parse(step.start));
    const axis = { xs, formatX: (/** @type {number} */ x) => new Date(x).toISOString().slice(11, 19) };
    /** @param {string} name @param {"bytes_in" | "bytes_out" | "records_in" | "records_out"} key */
    const rate = (name, key) => ({ name, values: steps.map((step) => step[key] / step_seconds) });
    bytes.show({ ...axis, series: [rate("In", "bytes_in"), rate("Out", "bytes_out")], formatY: (y) => `${size(y)}/s` });
    records.show({ ...axis, series: [rate("In", "records_in"), rate("Out", "records_out")], formatY: (y) => `${brief(y)}/s` });
    const p50 = { name: "p50", values: steps.map((step) => step.append_p50_seconds) };
    const p99 = { name: "p99", values: steps.map((step) => step.append_p99_seconds) };
    latency.show({ ...axis, series: [p50, p99], formatY: duration });
    const missing = silent_nodes ? ` Without ${counted(silent_nodes, "node")} that did not answer.` : "";
    caption.textContent = `All nodes together, in steps of ${step_seconds} s. Times are UTC.${missing}`;
  }
  const cards = [card("Throughput", bytes.element), card("Records", records.element), card("Append latency", latency.element)];
  return { element: stack(h("div", { class: "columns" }, ...cards), caption), show };
}

/** @param {AbortSignal} signal */
export async function clusterPage(signal) {
  /** @type {Cluster | null} */
  const first = await ask("cluster", { signal }).catch(unless(403));
  if (!first) return [heading("Cluster"), empty("Only an admin of the cluster can see its health.", link("topics", "Go to your topics"))];
  const [health, summary, details, charts] = [h("div", { role: "status" }), stack(), stack(), trafficCharts()];
  const replication = stack();
  /** @type {ClusterLink[]} */
  let links = [];
  /** @param {Cluster} cluster */
  async function show(cluster) {
    // Their lag comes from every shard, so asking while one is closed would hold up the news of that.
    if (cluster.shards.every((shard) => shard.serving)) ({ links } = await ask("links", { signal }));
    refill(replication, ...(links.length ? [card("Links", table("Links", LINK_COLUMNS, links))] : []));
    const found = findings(cluster, links);
    const verdict = found.length ? badge(found[0].tone, found[0].tone === "bad" ? "Failing" : "Degraded") : badge("good", "Healthy");
    if (health.textContent !== verdict.textContent) refill(health, verdict);
    const warnings = found.map(({ text }) => problem(text));
    for (const warning of warnings) warning?.removeAttribute("role");
    const totals = figures({
      "Nodes up": `${cluster.nodes.filter((node) => node.state === "up").length} of ${cluster.nodes.length}`,
      "Shards serving": `${cluster.shards.filter((shard) => shard.serving).length} of ${cluster.shards.length}`,
      "Not yet in the bucket": size(cluster.shards.reduce((sum, shard) => sum + shard.hot_bytes, 0)),
      "Offload lag": duration(cluster.offload_lag_seconds),
      "Under-replicated segments": count(cluster.under_replicated_segments),
    });
    refill(summary, ...warnings, totals);
    refill(details, card("Nodes", table("Nodes", NODE_COLUMNS, cluster.nodes)), card("Shards", shardTable(cluster)));
    charts.show(await ask("cluster/traffic", { signal }));
  }
  await show(first);
  const failure = keepFresh(signal, async () => show(await ask("cluster", { signal })));
  return [h("div", { class: "spread" }, heading("Cluster"), health), failure, summary, charts.element, replication, details];
}
