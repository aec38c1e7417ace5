// Builds elements. A string is only ever a text node or an attribute's value, so no data becomes markup.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {Child[]} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
const present = (children) => children.flatMap((child) => (child ? [child] : []));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {...Child} children */
export function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Element} parent @param {...Child} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...present(children));
}

/**
 * For what is drawn again and again. It leaves alone a selection, and the link or table that has the focus.
 * @param {Element} parent @param {...Child} children
 */
export function refill(parent, ...children) {
  const selection = getSelection();
  if (selection && !selection.isCollapsed && parent.contains(selection.anchorNode)) return;
  const stops = () => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("a, [tabindex]")]);
  const focused = stops().indexOf(/** @type {HTMLElement} */ (document.activeElement));
  const scrolled = stops().map((stop) => stop.scrollLeft);
  fill(parent, ...children);
  for (const [index, stop] of stops().entries()) stop.scrollLeft = scrolled[index] ?? 0;
  stops()[focused]?.focus({ preventScroll: true });
}
