// The picture of a topic: what lies in the bucket, what is hot, and where each subscription stands.

import { stretch } from "./charts.js";
import { h } from "./dom.js";
import { count, counted, localName } from "./format.js";
import { pathOf } from "./subscriptions.js";
import { link } from "./widgets.js";

/** @param {Topic} topic @param {Subscription[]} subscriptions @param {Child} name */
function lanes(topic, subscriptions, name) {
  const { start_offset: start, end_offset: end } = topic;
  const border = Math.max(start, topic.offloaded_offset);
  /** @param {number} offset */
  const share = (offset) => Math.min(1, Math.max(0, (offset - start) / (end - start || 1)));
  const label = `${counted(border - start, "record")} in the bucket and ${count(end - border)} hot`;
  const tiers = [border > start && stretch("cold", 0, share(border)), end > border && stretch("hot", share(border), 1)];
  const places = subscriptions.flatMap((subscription) => {
    const place = subscription.topics.find((it) => it.topic === topic.name);
    if (!place) return [];
    const at = `${subscription.name} is at offset ${place.next_offset}`;
    return [
      link(pathOf(subscription), subscription.name),
      h("div", { class: "track place", role: "img", "aria-label": at, title: at }, stretch("", share(place.next_offset), 1)),
      h("span", { class: "number quiet" }, place.backlog ? `${count(place.backlog)} behind` : "caught up"),
    ];
  });
  return [
    h("strong", {}, name),
    h("div", { class: "track", role: "img", "aria-label": label, title: label }, ...tiers),
    h("span", { class: "number" }, end > start ? `${count(start)} to ${count(end - 1)}` : "empty"),
    ...places,
  ];
}

/** @param {Topic} topic @param {Subscription[]} subscriptions */
export function ranges(topic, subscriptions) {
  const named = (/** @type {Topic} */ it) => link(`topics/${it.name}`, localName(it.name).replace(/.*-partition-/, "Partition "));
  const all = topic.partitions?.flatMap((it) => lanes(it, subscriptions, named(it))) ?? lanes(topic, subscriptions, "Offsets");
  const keys = Object.entries({ cold: "In the bucket, as Parquet", hot: "Hot, on the bookies", "series-0": "A subscription's backlog" });
  const legend = h("div", { class: "legend" }, ...keys.map(([kind, text]) => h("span", { class: `swatch ${kind}` }, text)));
  return [h("div", { class: "lanes" }, ...all), legend];
}
