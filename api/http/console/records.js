// A record as a row of a table. Values arrive as their exact bytes.

import { fill, h } from "./dom.js";
import { cut, indented, instant, size } from "./format.js";
import { button, download, note, stack } from "./widgets.js";

const [LINE_CHARACTERS, OPENED_CHARACTERS] = [300, 100_000];

/** @param {string} base64 */
const decoded = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

/** Text if it is UTF-8, and otherwise hex. @param {Uint8Array} bytes @param {number} most How many bytes to show. */
function readable(bytes, most) {
  try {
    // As a stream, so that a character which is cut in two is no error.
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes.subarray(0, most), { stream: bytes.length > most });
  } catch {
    return `binary: ${Array.from(bytes.subarray(0, most), (byte) => byte.toString(16).padStart(2, "0")).join(" ")}`;
  }
}

/** @param {string | undefined} text @param {string | undefined} base64 */
const textOr = (text, base64) => text ?? (base64 === undefined ? undefined : readable(decoded(base64), LINE_CHARACTERS));

/** @param {StoredRecord} record */
export const headersOf = ({ headers = {}, header_list }) =>
  header_list?.map((it) => [it.name, textOr(it.value, it.value_base64)]) ?? Object.entries(headers);

/** @param {StoredRecord} record */
function whole(record) {
  const { event_time, deliver_at, key_version, value_base64 } = record;
  const origin = record.origin && `${record.origin.cluster}, offset ${record.origin.offset}`;
  const about = Object.entries({ key: textOr(record.key, record.key_base64), key_version, event_time, deliver_at, origin });
  const lines = [...about.filter(([, value]) => value !== undefined), ...headersOf(record)].map(([name, value]) => `${name}: ${value}`);
  const facts = lines.length > 0 && h("pre", {}, cut(lines.join("\n"), OPENED_CHARACTERS));
  if (value_base64 === undefined) return [note("This record has no value."), facts];
  const bytes = decoded(value_base64);
  return [
    h("pre", {}, indented(readable(bytes, OPENED_CHARACTERS))),
    bytes.length > OPENED_CHARACTERS && note("Only the beginning is shown."),
    facts,
    button(`Download ${size(bytes.length)}`, () => download(new Blob([bytes], { type: "application/octet-stream" }), `record-${record.offset}.bin`)),
  ];
}

/** @param {StoredRecord} record */
function valueCell(record) {
  // A few bytes more than are shown, so that a long value is known to be cut.
  const start = record.value_base64?.slice(0, 4 * (LINE_CHARACTERS / 3 + 1));
  const line = start === undefined ? h("em", {}, "tombstone") : readable(decoded(start), LINE_CHARACTERS) || h("em", {}, "empty");
  const body = stack();
  const ontoggle = () => body.hasChildNodes() || fill(body, ...whole(record));
  return h("details", { ontoggle }, h("summary", { class: "mono" }, line), body);
}

/** @param {Topic} topic @param {Column<StoredRecord>[]} extra @returns {Column<StoredRecord>[]} */
export function recordColumns(topic, extra = []) {
  /** @type {Column<StoredRecord>[]} */
  const partition = topic.partitions ? [{ title: "Partition", kind: "number", cell: (it) => String(it.partition) }] : [];
  return [
    ...partition,
    { title: "Offset", kind: "number", cell: (it) => String(it.offset) },
    { title: "Published (UTC)", cell: (it) => instant(it.publish_time) },
    { title: "Key", kind: "mono", cell: (it) => h("span", { class: "clipped" }, cut(textOr(it.key, it.key_base64) ?? "", LINE_CHARACTERS)) },
    ...extra,
    { title: "Value", kind: "wide", cell: valueCell },
  ];
}
