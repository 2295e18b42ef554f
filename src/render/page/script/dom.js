// DOM construction. A recording's text enters the document only as text nodes and attribute values.

/** @typedef {Node | string | null | undefined | false} Child */

/** @param {string} id */
export function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...Child} children
 */
export function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  return setChildren(element, children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children Empty values are skipped.
 */
export function setChildren(parent, children) {
  parent.replaceChildren(...children.flatMap((child) => child || []));
  return parent;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...Node} children
 */
export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return setChildren(element, children);
}

/**
 * @param {string} id Identifies the button across renders, so that it keeps the focus.
 * @param {string} text
 * @param {() => void} onclick
 */
export function createButton(id, text, onclick) {
  return Object.assign(createElement("button", "", text), { id, onclick });
}

/**
 * @param {string} title
 * @param {...Child} children
 */
export function createCard(title, ...children) {
  return createElement("section", "card", createElement("h2", "", title), ...children);
}

/** @param {...Child} children */
export function createNote(...children) {
  return createElement("p", "note", ...children);
}

/** Returns a predicate that tells whether its arguments differ from those of its previous call. */
export function createChangeDetector() {
  /** @type {unknown[] | undefined} */
  let previous;
  return (/** @type {unknown[]} */ ...values) => {
    const hasChanged = !previous || values.some((value, index) => value !== previous?.[index]);
    previous = values;
    return hasChanged;
  };
}
