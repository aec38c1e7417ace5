// What pages are made of.

import { isRefusal } from "./api.js";
import { fill, h } from "./dom.js";

/** @param {...Child} children */
export const stack = (...children) => h("div", { class: "stack" }, ...children);

/** @param {string} title @param {...Child} children */
export const card = (title, ...children) => h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);

/** @param {...Child} children */
export const note = (...children) => h("p", { class: "quiet" }, ...children);

/** @param {string} path @param {string} text @param {boolean} [isCurrent] */
export const link = (path, text, isCurrent) => h("a", { href: `#/${path}`, title: text, "aria-current": isCurrent ? "page" : false }, text);

/** @param {string} text @param {() => unknown} onclick */
export const button = (text, onclick) => h("button", { type: "button", onclick }, text);

/** @param {string} text */
export const submit = (text) => h("button", { type: "submit" }, text);

/** @param {string} text @param {HTMLElement} control @param {boolean} [grows] */
export function field(text, control, grows) {
  control.setAttribute("aria-label", text);
  return h("label", { class: grows && "grow" }, text, control);
}

/** @param {string[]} texts */
export const select = (texts) => h("select", {}, ...texts.map((text) => h("option", {}, text)));

/** @param {"good" | "warn" | "bad"} tone @param {string} text */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @param {string} what @param {Child} next What to do about it. @param {string} [command] */
export const empty = (what, next, command) =>
  h("div", { class: "empty" }, h("strong", {}, what), h("p", {}, next), command && h("pre", {}, command));

/** @param {Record<string, string>} values */
export const figures = (values) =>
  h("dl", { class: "figures" }, ...Object.entries(values).map(([name, value]) => h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value))));

/** A page's title, below links to what it lies in. @param {string} text @param {string} [within] Such as TENANT/NAMESPACE. */
export function heading(text, within) {
  document.title = `${text} · Esker`;
  const parts = within?.split("/") ?? [];
  const trail = parts.flatMap((part, index) => [link(`topics/${parts.slice(0, index + 1).join("/")}`, part), " / "]);
  return h("div", {}, note(...trail), h("h1", {}, text));
}

/** @template Row @param {Column<Row>[]} columns @param {Row} row */
export const tableRow = (columns, row) => h("tr", {}, ...columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row))));

/** @template Row @param {string} label @param {Column<Row>[]} columns @param {Row[]} rows */
export function table(label, columns, rows) {
  const titles = columns.map(({ title, kind }) => h("th", { scope: "col", class: kind === "number" && kind }, title));
  const body = h("tbody", {}, ...rows.map((row) => tableRow(columns, row)));
  return h("div", { class: "scroll", tabindex: 0 }, h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, ...titles)), body));
}

/** @param {unknown} error */
export function problem(error) {
  if (error instanceof DOMException && error.name === "AbortError") return null;
  return h("p", { class: "problem", role: "alert" }, error instanceof Error ? error.message : String(error));
}

/**
 * Runs one action at a time, and shows what it answers or why it failed.
 * @param {() => Promise<string | undefined>} action @param {...Child} children
 */
export function form(action, ...children) {
  const [status, failure] = [h("p", { role: "status", class: "good" }), stack()];
  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (element.hasAttribute("aria-busy")) return;
    element.setAttribute("aria-busy", "true");
    fill(status);
    fill(failure);
    await action().then((text) => fill(status, text), (error) => fill(failure, problem(error)));
    element.removeAttribute("aria-busy");
  }
  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  }
  const element = h("form", { class: "stack", onsubmit, onkeydown }, ...children, status, failure);
  return element;
}

/** @param {string} question @param {string} consequence @param {string} verb @returns {Promise<boolean>} */
export function confirmed(question, consequence, verb) {
  const dialog = h("dialog", { "aria-label": question });
  const answers = h("div", { class: "row" }, button("Cancel", () => dialog.close()), h("button", { type: "submit", value: "yes" }, verb));
  fill(dialog, h("form", { method: "dialog", class: "stack" }, h("h2", {}, question), h("p", {}, consequence), answers));
  document.body.append(dialog);
  dialog.showModal();
  addEventListener("hashchange", () => dialog.close(), { once: true });
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/**
 * Repeats `step` while the page is visible. The element says so while that fails, since the figures are then old.
 * @param {AbortSignal} signal @param {() => Promise<unknown>} step
 */
export function keepFresh(signal, step) {
  const failure = stack();
  async function again() {
    if (signal.aborted) return;
    try {
      if (!document.hidden) await step();
      fill(failure);
    } catch (error) {
      if (!failure.hasChildNodes()) fill(failure, problem(error));
      // Each of these is audited, and would not end.
      if (isRefusal(error, 401, 403)) return;
    }
    setTimeout(again, 3000);
  }
  setTimeout(again, 3000);
  return failure;
}

/**
 * Shows one page at a time. `load` gets the place where its page starts, and gives that of the next, or null.
 * @template Place
 * @param {(place: Place) => Promise<{content: Child, next: Place | null}>} load
 */
export function pager(load) {
  /** @type {Place[]} */
  let trail = [];
  /** @type {Place | null} */
  let next = null;
  let turn = 0;
  const content = stack();
  const back = button("Previous", () => show(trail.slice(0, -1)));
  const on = button("Next", () => next !== null && show([...trail, next]));
  const controls = stack();
  /** @param {Place[]} places */
  async function show(places) {
    const mine = ++turn;
    const page = await load(places[places.length - 1]).catch((error) => ({ content: problem(error), next: null }));
    if (mine !== turn) return;
    const focused = [back, on].find((it) => it === document.activeElement);
    [trail, next] = [places, page.next];
    [back.disabled, on.disabled] = [trail.length < 2, next === null];
    fill(content, page.content);
    fill(controls, !(back.disabled && on.disabled) && h("div", { class: "row" }, back, on));
    if (focused) [focused, back, on].find((it) => !it.disabled)?.focus();
  }
  return { element: stack(content, controls), start: (/** @type {Place} */ place) => show([place]) };
}

/** @param {Blob} blob @param {string} name */
export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
