// Lists of subscriptions.

import { ask, unless } from "./api.js";
import { count, duration } from "./format.js";
import { link, pager, table } from "./widgets.js";

const PER_PAGE = 20;

/** Its route, and also its page. @param {Subscription} subscription */
export const pathOf = ({ name, topic, namespace }) => (topic ? `topics/${topic}/subscriptions/${name}` : `subscriptions/${namespace}/${name}`);

/** @type {Column<Subscription>[]} */
const COLUMNS = [
  { title: "Subscription", cell: (it) => link(pathOf(it), it.name) },
  { title: "Type", cell: (it) => it.type },
  { title: "Backlog", kind: "number", cell: (it) => count(it.backlog) },
  { title: "In flight", kind: "number", cell: (it) => count(it.in_flight) },
  { title: "Oldest", kind: "number", cell: (it) => (it.oldest_age_seconds === null ? "–" : duration(it.oldest_age_seconds)) },
  { title: "Dead letters", kind: "number", cell: (it) => count(it.dead_lettered) },
  { title: "Consumers", kind: "number", cell: (it) => count(it.consumers.length) },
];

/**
 * One page, without the places that redrives keep.
 * @param {string} list A topic's or a namespace's route for them. @param {string} after @param {AbortSignal} signal
 */
export async function describeSubscriptions(list, after, signal) {
  /** @type {SubscriptionList} */
  const page = await ask(list, { signal, query: { after: after || null, limit: PER_PAGE } });
  const namespace = list.split("/").slice(1, 3).join("/");
  const own = page.subscriptions.filter((name) => !/^redrive-[0-9a-f]{16}$/.test(name)).map((name) => `${list}/${name}`);
  const paths = [...own, ...(page.namespace_subscriptions ?? []).map((name) => `subscriptions/${namespace}/${name}`)];
  /** @type {(Subscription | null)[]} */
  const described = await Promise.all(paths.map((path) => ask(path, { signal }).catch(unless(403, 404))));
  return { subscriptions: described.filter((it) => it !== null), next: page.next };
}

/** Null if there is none. @param {string} list @param {AbortSignal} signal */
export async function subscriptionList(list, signal) {
  const first = await describeSubscriptions(list, "", signal);
  if (!first.subscriptions.length && !first.next) return null;
  const pages = pager(async (/** @type {string} */ after) => {
    const { subscriptions, next } = after ? await describeSubscriptions(list, after, signal) : first;
    return { content: table("Subscriptions", COLUMNS, subscriptions), next };
  });
  await pages.start("");
  return pages.element;
}
