// The versions of a topic's schema.

import { ask, unless } from "./api.js";
import { fill, h } from "./dom.js";
import { indented, instant } from "./format.js";
import { empty, note, problem, stack } from "./widgets.js";

/** @param {Topic} topic @param {AbortSignal} signal */
export async function schemaVersions({ name }, signal) {
  const path = `topics/${name}/schema`;
  /** @type {{version: number, type: string, created: string}[]} */
  const versions = (await ask(`${path}/versions`, { signal }).catch(unless(404)))?.versions ?? [];
  if (!versions.length) {
    return empty("No schema.", "JSON fields become columns without one. To check values, add one:", `esker schema set ${name} schema.json --url ${location.origin}`);
  }
  const entries = versions.toReversed().map(({ version, type, created }, index) => {
    const body = stack();
    async function ontoggle() {
      try {
        const { definition, compatibility } = await ask(path, { signal, query: { version } });
        const text = typeof definition === "string" ? definition : JSON.stringify(definition);
        fill(body, definition != null && h("pre", {}, indented(text)), note(`Compatibility: ${compatibility}`));
      } catch (error) {
        fill(body, problem(error));
      }
    }
    const title = h("summary", {}, h("strong", {}, `Version ${version}`), ` · ${type} · ${instant(created)} UTC`);
    return h("details", { open: index === 0, ontoggle }, title, body);
  });
  return stack(...entries);
}
