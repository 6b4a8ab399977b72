// Builds elements. A string only ever becomes a text node or an attribute's value, never markup.

/**
 * @typedef {Node | string | null | undefined | false} Child
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes
 */

/** The characters that change the direction of the text after them. */
const DIRECTION_CONTROL = /([\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069])/;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] A function under `onclick` listens to `click`.
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** An element of index.html. @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`index.html has no #${id}`);
  return element;
}

/** Leaves equal text alone, so that it stays selected and is not announced again. @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.replaceChildren(...isolated(text));
}

/** @param {Element} element */
export function hasSelection(element) {
  const selection = getSelection();
  return Boolean(selection && !selection.isCollapsed && selection.containsNode(element, true));
}

/** As "U+00A0". @param {string} character */
export function codePoint(character) {
  return `U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (typeof value === "boolean") element.toggleAttribute(name, value);
    else if (value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  const takesMarkup = !(element instanceof HTMLTextAreaElement);
  for (const child of children) {
    if (typeof child === "string" && takesMarkup) element.append(...isolated(child));
    else if (child) element.append(child);
  }
  return element;
}

/** Shuts each direction control in a box of its own, where it is shown and turns nothing round. @param {string} text */
function isolated(text) {
  const parts = text.split(DIRECTION_CONTROL).map((part, index) => {
    if (index % 2 === 0) return part;
    const box = document.createElement("bdi");
    box.dataset.control = codePoint(part);
    box.textContent = part;
    return box;
  });
  return parts.filter(Boolean);
}
