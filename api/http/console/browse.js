// Pages of a topic's records, from an offset or a time, or of one key.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { position } from "./format.js";
import { recordColumns } from "./records.js";
import { button, empty, field, form, link, pager, stack, submit, table } from "./widgets.js";

const PER_PAGE = 25;

/** @param {Topic} topic @param {AbortSignal} signal @param {Column<StoredRecord>[]} [extraColumns] */
export async function browser(topic, signal, extraColumns) {
  const path = `topics/${topic.name}`;
  const from = h("input", { placeholder: `${topic.partitions ? "" : "1200, or "}2026-01-31 15:04` });
  const key = h("input", { placeholder: "Any" });
  const pages = pager(async (/** @type {{from: string, key: string | null}} */ place) => {
    const page = await ask(`${path}/records`, { signal, query: { ...place, limit: PER_PAGE, encoding: "base64" } });
    const next = page.caught_up || String(page.next) === place.from ? null : { ...place, from: String(page.next) };
    if (page.records.length) return { content: table("Records", recordColumns(topic, extraColumns), page.records), next };
    if (next) return { content: empty("No match so far.", "Next reads on."), next };
    if (place.key !== null) return { content: empty("No record has this key from there on.", "A key must match exactly, in case too."), next };
    if (topic.end_offset > topic.start_offset) return { content: empty("No records from there on.", "Try an earlier offset or time."), next };
    return { content: empty("No records yet.", link(`${path}/produce`, "Produce one")), next };
  });

  /** @param {string} start */
  function showAllFrom(start) {
    [from.value, key.value] = ["", ""];
    return pages.start({ from: start, key: null });
  }
  /** @param {Topic} now */
  const lastPage = (now) => (now.end_offset - PER_PAGE > now.start_offset ? String(now.end_offset - PER_PAGE) : "earliest");
  const newest = async () => showAllFrom(lastPage(await ask(path, { signal }).catch(() => topic)));
  const search = () => pages.start({ from: position(from.value) || "earliest", key: key.value || null }).then(() => undefined);

  await showAllFrom(topic.partitions ? "earliest" : lastPage(topic));
  const controls = [
    field(topic.partitions ? "From time (UTC)" : "From offset or time (UTC)", from, true),
    field("Key", key, true),
    submit("Show"),
    button("Oldest", () => showAllFrom("earliest")),
    !topic.partitions && button("Newest", newest),
  ];
  return stack(form(search, h("div", { class: "row" }, ...controls)), pages.element);
}
