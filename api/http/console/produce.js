import { ask } from "./api.js";
import { h } from "./dom.js";
import { field, form, select, submit } from "./widgets.js";

/** @param {string} text One `name: value` to a line. */
function parseHeaders(text) {
  return text.split("\n").flatMap((line, index) => {
    const colon = line.indexOf(":");
    if (!line.trim()) return [];
    if (colon < 1) throw new Error(`Line ${index + 1} of the headers is not NAME: VALUE.`);
    return [{ name: line.slice(0, colon).trim(), value: line.slice(colon + 1).trim() }];
  });
}

/** @param {string} topic @param {() => unknown} [afterwards] */
export function produceForm(topic, afterwards) {
  const [key, kind] = [h("input", { placeholder: "None" }), select(["JSON", "Text"])];
  const value = h("textarea", { rows: 7, spellcheck: "false", placeholder: '{"country": "DE", "total": 12.50}' });
  const headers = h("textarea", { rows: 2, spellcheck: "false", placeholder: "trace: abc" });

  /** JSON goes in as it was typed, so that 12.50 stays 12.50. */
  function valueField() {
    if (kind.value === "Text") return `"value_text":${JSON.stringify(value.value)}`;
    try {
      JSON.parse(value.value);
    } catch (error) {
      throw new Error(`The value is not JSON. Correct it, or choose Text. ${/** @type {Error} */ (error).message}`);
    }
    return `"value":${value.value}`;
  }

  async function produce() {
    const envelope = JSON.stringify({ key: key.value || undefined, header_list: parseHeaders(headers.value) });
    const answer = await ask(`topics/${topic}/records`, { body: `{"records":[${envelope.slice(0, -1)},${valueField()}}]}` });
    afterwards?.();
    const placed = answer.results?.[0];
    return placed ? `Stored in partition ${placed.partition} at offset ${placed.offset}.` : `Stored at offset ${answer.first_offset}.`;
  }

  const top = h("div", { class: "row" }, field("Key", key, true), field("Format", kind));
  return form(produce, top, field("Value", value), field("Headers", headers), h("div", {}, submit("Produce")));
}
