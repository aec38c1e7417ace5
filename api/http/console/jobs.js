// A namespace's functions and connectors, and the form that deploys one.

import { ask, isName } from "./api.js";
import { fill, h, refill } from "./dom.js";
import { count, counted } from "./format.js";
import { badge, button, card, empty, field, form, heading, keepFresh, link, note, select, stack, submit, table } from "./widgets.js";

/** @type {Record<string, object>} */
const TEMPLATES = {
  "SQL function": { sql: "select * from orders where total > 100", output: "big-orders", from: "earliest" },
  "WebAssembly function": { inputs: ["lines"], output: "words", config: {} },
  "PostgreSQL source": { type: "postgres_source", url: "postgres://USER@HOST/DATABASE", topic: "orders", settings: { table: "orders" } },
  "Files source": { type: "files_source", url: "s3://BUCKET/PREFIX", topic: "orders", settings: { key_field: "id" } },
  "Kafka source": { type: "kafka_source", url: "kafka://HOST:9092", topic: "orders", settings: { topic: "orders" } },
  "Pulsar source": { type: "pulsar_source", url: "pulsar://HOST:6650", topic: "orders", settings: { topic: "orders" } },
  "PostgreSQL sink": { type: "postgres_sink", url: "postgres://USER@HOST/DATABASE", topic: "orders", settings: { table: "orders" } },
  "Webhook sink": { type: "webhook_sink", url: "https://HOST/PATH", topic: "orders" },
  "Files sink": { type: "files_sink", url: "s3://BUCKET/PREFIX", topic: "orders", settings: { format: "jsonl" } },
};

/** @type {Record<string, string>} */
const SECRETS = { postgres_source: "password", postgres_sink: "password", kafka_source: "password", pulsar_source: "token", webhook_sink: "signing_key" };

/** @param {{state: string}} job */
export const stateBadge = ({ state }) => badge(state === "running" ? "good" : state === "failing" ? "bad" : "warn", state);

/** @param {string} kind @returns {Column<Job>[]} */
const columns = (kind) => [
  { title: "Name", cell: (it) => link(`${kind}/${it.name}`, it.name.split("/")[2]) },
  { title: "Type", cell: (it) => it.type },
  { title: "State", cell: stateBadge },
  { title: "Backlog", kind: "number", cell: (it) => count(it.backlog) },
  { title: "Read", kind: "number", cell: (it) => count(it.read) },
  { title: "Written", kind: "number", cell: (it) => count(it.written) },
  { title: "Dead letters", kind: "number", cell: (it) => count(it.dead_lettered) },
];

/** @param {File} file @returns {Promise<string>} */
function base64Of(file) {
  const reader = new FileReader();
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** @param {{outputs: {topic: string, records: object[]}[], read: number}} trial */
function trialResult({ outputs, read }) {
  const shown = outputs.flatMap(({ topic, records }) => [note(topic), h("pre", {}, records.map((it) => JSON.stringify(it)).join("\n"))]);
  return [note(`From ${counted(read, "record")}${outputs.length ? "" : " it wrote none"}. Nothing was stored.`), ...shown];
}

/**
 * Settings as JSON, with a module or a secret beside them.
 * @param {string} namespace @param {() => string} name @param {(path: string) => unknown} onDeployed @param {...Child} controls
 */
export function editor(namespace, name, onDeployed, ...controls) {
  const [text, extras, result] = [h("textarea", { rows: 9, spellcheck: "false" }), h("div", { class: "row" }), stack()];
  const [module, secret] = [h("input", { type: "file", accept: ".wasm" }), h("input", { type: "password", autocomplete: "off" })];
  let isTrial = false;
  async function send() {
    const wasTrial = isTrial;
    isTrial = false;
    fill(result);
    if (!isName(name())) throw new Error("A name has letters, digits and - _ . = : alone.");
    // Numbers keep their digits.
    const settings = JSON.parse(text.value, (/** @type {string} */ _, /** @type {unknown} */ value, /** @type {any} */ context = undefined) =>
      typeof value === "number" && JSON.rawJSON && context ? JSON.rawJSON(context.source) : value,
    );
    const [file, path] = [module.isConnected && module.files?.[0], `${settings.type ? "connectors" : "functions"}/${namespace}/${name()}`];
    if (file) settings.wasm_base64 = await base64Of(file);
    if (secret.value && SECRETS[settings.type]) settings.secrets = { [SECRETS[settings.type]]: secret.value };
    if (wasTrial) {
      fill(result, ...trialResult(await ask(`${path}/try`, { body: JSON.stringify({ function: settings }) })));
      return undefined;
    }
    await ask(path, { method: "PUT", body: JSON.stringify(settings) });
    secret.value = "";
    await onDeployed(path);
    return "Deployed.";
  }
  const element = form(send, ...controls, field("Settings", text), extras, result);
  const trial = button("Try on 10 records", () => {
    isTrial = true;
    element.requestSubmit();
    isTrial = false;
  });
  /** @param {any} settings */
  function show(settings) {
    text.value = JSON.stringify(settings, null, 2);
    const secretField = SECRETS[settings.type] && field(`Secret: ${SECRETS[settings.type]}`, secret);
    fill(extras, settings.inputs && field("Module", module), secretField, !settings.type && trial, submit("Deploy"));
  }
  return { element, show };
}

/** @param {string} namespace */
function deployForm(namespace) {
  const [name, kind] = [h("input", { required: true }), select(Object.keys(TEMPLATES))];
  const controls = h("div", { class: "row" }, field("Name", name, true), field("Kind", kind));
  const { element, show } = editor(namespace, () => name.value.trim(), (path) => location.assign(`#/${path}`), controls);
  kind.addEventListener("change", () => show(TEMPLATES[kind.value]));
  show(TEMPLATES[kind.value]);
  return element;
}

/** @param {string} namespace */
function namespaceForm(namespace) {
  const input = h("input", { required: true, value: namespace });
  async function open() {
    const parts = input.value.trim().split("/");
    if (parts.length !== 2 || !parts.every(isName)) throw new Error("Write TENANT/NAMESPACE.");
    location.hash = `#/functions/${parts.join("/")}`;
    return undefined;
  }
  return form(open, h("div", { class: "row" }, field("Namespace", input), submit("Open")));
}

/** @param {string} namespace @param {AbortSignal} signal */
export async function jobsPage(namespace, signal) {
  const lists = stack();
  /** @param {"functions" | "connectors"} kind @param {string} title */
  async function list(kind, title) {
    /** @type {Job[]} */
    const jobs = (await ask(`${kind}/${namespace}`, { signal }))[kind];
    return card(title, jobs.length ? table(title, columns(kind), jobs) : empty(`No ${kind} yet.`, "Deploy one below."));
  }
  const refresh = async () => refill(lists, ...(await Promise.all([list("functions", "Functions"), list("connectors", "Connectors")])));
  await refresh().catch((error) => fill(lists, empty("They cannot be listed.", String(error.message))));
  return [heading("Functions and connectors"), namespaceForm(namespace), keepFresh(signal, refresh), lists, card("Deploy", deployForm(namespace))];
}
