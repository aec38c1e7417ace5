// Tenants, their namespaces, and a namespace's topics.

import { ask, isName, unless } from "./api.js";
import { h } from "./dom.js";
import { count, size } from "./format.js";
import { subscriptionList } from "./subscriptions.js";
import { card, empty, field, form, heading, link, pager, submit, table } from "./widgets.js";

const [TOPICS_PER_PAGE, CHOICES_PER_PAGE] = [25, 10];
/** The server lists 1,000 names at a time and does not search, so one page of results reads this many lists at most. */
const LISTS_PER_SEARCH = 20;

/** @param {string} name @param {string} wanted */
const matches = (name, wanted) => name.toLowerCase().includes(wanted.trim().toLowerCase());

/** @param {string} title @param {string} within @param {string[]} names @param {string} current */
async function choices(title, within, names, current) {
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": `Search ${title.toLowerCase()}` });
  search.addEventListener("input", () => pages.start(0));
  const pages = pager(async (/** @type {number} */ start) => {
    const [found, end] = [names.filter((name) => matches(name, search.value)), start + CHOICES_PER_PAGE];
    const links = found.slice(start, end).map((name) => link(`${within}/${name}`, name, name === current));
    return { content: h("div", { class: "choices" }, ...links, !links.length && "None matches."), next: end < found.length ? end : null };
  });
  await pages.start(0);
  return card(title, search, pages.element);
}

/** @param {string} namespace @param {string} wanted @param {string} after @param {AbortSignal} signal */
async function findTopics(namespace, wanted, after, signal) {
  /** @type {string[]} */
  const names = [];
  /** @type {string | null} */
  let next = after;
  for (let lists = 0; next !== null && names.length <= TOPICS_PER_PAGE && lists < LISTS_PER_SEARCH; lists++) {
    /** @type {{topics: string[], next: string | null}} */
    const list = await ask(`topics/${namespace}`, { signal, query: { after: next || null, limit: wanted ? null : TOPICS_PER_PAGE + 1 } });
    names.push(...list.topics.filter((name) => matches(name, wanted)));
    next = list.next;
  }
  return names.length > TOPICS_PER_PAGE ? { names: names.slice(0, TOPICS_PER_PAGE), next: names[TOPICS_PER_PAGE - 1] } : { names, next };
}

/** @param {string} namespace @param {AbortSignal} signal */
async function topicList(namespace, signal) {
  /** @type {Column<{name: string, topic: Topic | null}>[]} */
  const columns = [
    { title: "Topic", kind: "wide", cell: ({ name }) => h("span", { class: "clipped" }, link(`topics/${namespace}/${name}`, name)) },
    { title: "Partitions", kind: "number", cell: ({ topic }) => String(topic?.partitions?.length ?? "–") },
    { title: "Records", kind: "number", cell: ({ topic }) => topic && count(topic.end_offset - topic.start_offset) },
    { title: "Hot", kind: "number", cell: ({ topic }) => topic && size(topic.hot_bytes) },
    { title: "In the bucket", kind: "number", cell: ({ topic }) => topic && size(topic.cold_bytes) },
  ];
  let typing = 0;
  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(() => pages.start(""), 200);
  }
  const search = h("input", { type: "search", placeholder: "Search  ( / )", "aria-label": "Search topics", "aria-keyshortcuts": "/", oninput });
  const pages = pager(async (/** @type {string} */ after) => {
    const { names, next } = await findTopics(namespace, search.value, after, signal);
    const described = names.map(async (name) => ({ name, topic: await ask(`topics/${namespace}/${name}`, { signal }).catch(unless(404, 503)) }));
    if (names.length) return { content: table("Topics", columns, await Promise.all(described)), next };
    if (next) return { content: empty(`No match up to ${next}.`, "Next searches on. If you know the whole name, open it below."), next };
    if (search.value) return { content: empty("No topic matches.", "Try a part of the name, or another namespace."), next };
    const command = `esker produce ${namespace}/orders orders.csv --url ${location.origin}`;
    return { content: empty("No topics yet.", "A topic is created by its first record. Name one below, or import a file:", command), next };
  });
  await pages.start("");
  return card("Topics", search, pages.element, openForm(namespace));
}

/** @param {string} namespace */
function openForm(namespace) {
  const input = h("input", { required: true, placeholder: "NAME, or TENANT/NAMESPACE/NAME" });
  async function open() {
    const parts = input.value.trim().split("/");
    if (![1, 3].includes(parts.length) || !parts.every(isName)) throw new Error("A name has letters, digits and - _ . = : alone.");
    location.hash = `#/topics/${parts.length === 1 ? `${namespace}/` : ""}${parts.join("/")}`;
    return undefined;
  }
  return form(open, h("div", { class: "row" }, field("Open or start a topic", input, true), submit("Open")));
}

/** @param {string[]} names @param {string} usual */
const usualOrFirst = (names, usual) => (names.includes(usual) ? usual : (names[0] ?? usual));

/** @param {string | undefined} givenTenant @param {string | undefined} givenNamespace @param {AbortSignal} signal */
export async function topicsPage(givenTenant, givenNamespace, signal) {
  /** @type {string[]} */
  const tenants = (await ask("tenants", { signal })).tenants;
  const tenant = givenTenant ?? usualOrFirst(tenants.filter((name) => name !== "esker"), "public");
  const described = await ask(`tenants/${tenant}`, { signal }).catch(unless(403, 404));
  /** @type {string[]} */
  const namespaces = described?.namespaces ?? [];
  const namespace = givenNamespace ?? usualOrFirst(namespaces, "default");
  const [list, shared] = await Promise.all([
    topicList(`${tenant}/${namespace}`, signal),
    subscriptionList(`subscriptions/${tenant}/${namespace}`, signal).catch(unless(403, 404)),
  ]);
  const side = [
    await choices("Tenants", "topics", [...new Set([...tenants, tenant])], tenant),
    await choices("Namespaces", `topics/${tenant}`, [...new Set([...namespaces, namespace])], namespace),
  ];
  const topics = h("div", { class: "stack" }, list, shared && card("Subscriptions over several topics", shared));
  return [heading(`${tenant} / ${namespace}`), h("div", { class: "sidebar" }, h("div", { class: "stack" }, ...side), topics)];
}
