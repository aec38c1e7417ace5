// A topic's page.

import { ask, unless } from "./api.js";
import { browser } from "./browse.js";
import { h, refill } from "./dom.js";
import { count, localName, size } from "./format.js";
import { produceForm } from "./produce.js";
import { ranges } from "./ranges.js";
import { schemaVersions } from "./schemas.js";
import { describeSubscriptions, subscriptionList } from "./subscriptions.js";
import { liveTail } from "./tail.js";
import { card, empty, figures, heading, keepFresh, link, note, stack } from "./widgets.js";

/** @param {Topic} topic */
function settings({ config, inherited, location }) {
  const given = { ...inherited, ...config };
  return stack(
    Object.keys(given).length ? h("pre", {}, JSON.stringify(given, null, 2)) : note("Every setting has its default, and records are kept forever."),
    location && note("Its Parquet files lie under ", h("code", {}, location)),
    note("Change them with ", h("code", {}, "esker topic create --update")),
  );
}

/** @type {Record<string, [string, (topic: Topic, signal: AbortSignal) => Child | Promise<Child>]>} */
const TABS = {
  records: ["Records", (topic, signal) => browser(topic, signal)],
  tail: ["Live tail", liveTail],
  produce: ["Produce", (topic) => produceForm(topic.name)],
  subscriptions: [
    "Subscriptions",
    async ({ name }, signal) =>
      (await subscriptionList(`topics/${name}/subscriptions`, signal)) ??
      empty("No subscriptions yet.", "The first consumer creates one:", `esker consume ${name} --subscription workers --url ${location.origin}`),
  ],
  schema: ["Schema", schemaVersions],
  settings: ["Settings", settings],
};

/** @param {string} name @param {string | undefined} chosenTab @param {AbortSignal} signal */
export async function topicPage(name, chosenTab, signal) {
  const title = heading(localName(name), name.slice(0, name.lastIndexOf("/")));
  /** @type {Topic | null} */
  const topic = await ask(`topics/${name}`, { signal }).catch(unless(404));
  if (!topic) {
    const show = () => dispatchEvent(new HashChangeEvent("hashchange"));
    return [title, card("Produce", empty("This topic does not exist yet.", "Its first record creates it."), produceForm(name, show))];
  }
  const [totals, picture] = [stack(), h("div", { class: "stack tall" })];
  let maySeeSubscriptions = true;
  /** @param {Topic} now */
  async function show(now) {
    const page = maySeeSubscriptions ? await describeSubscriptions(`topics/${name}/subscriptions`, "", signal).catch(unless(403)) : null;
    maySeeSubscriptions = Boolean(page);
    const cold = Math.max(0, now.offloaded_offset - now.start_offset);
    const records = now.end_offset - now.start_offset;
    refill(totals, figures({ Records: count(records), "Records in the bucket": count(cold), "Size in the bucket": size(now.cold_bytes), "Hot size": size(now.hot_bytes) }));
    refill(picture, ...ranges(now, page?.subscriptions ?? []), page?.next && note("The Subscriptions tab has the others."));
  }
  const tab = chosenTab && Object.hasOwn(TABS, chosenTab) ? chosenTab : "records";
  const [content] = await Promise.all([TABS[tab][1](topic, signal), show(topic)]);
  const tabs = Object.entries(TABS).map(([key, [text]]) => link(`topics/${name}/${key}`, text, key === tab));
  const table = name.split("/").map((part) => `"${part}"`).join(".");
  const query = link(`sql?${new URLSearchParams({ query: `select * from ${table} limit 100` })}`, "Query with SQL");
  return [
    h("div", { class: "spread" }, title, query),
    keepFresh(signal, async () => show(await ask(`topics/${name}`, { signal }))),
    totals,
    card("Where its records are", picture),
    h("section", { class: "card", "aria-label": TABS[tab][0] }, h("nav", { class: "tabs", "aria-label": "Topic" }, ...tabs), content),
  ];
}
