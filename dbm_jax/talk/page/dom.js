// DOM helpers. Strings are only ever inserted as text nodes, so a phrase is never parsed as markup.

export const CONTROL_SELECTOR = "a[href], button, select, input, summary";
const PATCHED_HANDLERS = ["onclick", "onsubmit", "onkeydown"];
const TEXT_SCALES = [1, 0.8, 0.64, 0.5, 0.4, 0.32, 0.25];
const displayedItems = new Map(); // The latest result of `retainRemovedItems` for each container.

export const getElement = (id) => document.getElementById(id);
export const isTextInput = (element) => element.matches("input[type=text]");

/** Unlike `disabled`, `aria-disabled` lets the control keep the focus. The press filter enforces it. */
export const setEnabled = (control, isEnabled) => control.setAttribute("aria-disabled", !isEnabled);

/** Creates an element. Keys of `properties` that contain a dash are set as attributes. */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...children.filter(Boolean));
  return element;
}

export const createButton = (label, onclick, properties = {}) =>
  createElement("button", { type: "button", dir: "auto", onclick, ...properties }, label);

/** Creates a list row's label: a phrase, with an optional note below it. */
export const createRowLabel = (phrase, note) =>
  createElement("p", { className: "grow" }, createElement("bdi", {}, phrase), note && createElement("small", {}, note));

/** Sets `textContent` only if it differs, so that a screen reader does not announce it again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Sets the text of a fixed-size panel's `element`, at the largest scale at which it fits. */
export function setLargeText(element, text, { isPlaceholder = false } = {}) {
  const panel = element.parentElement;
  setText(element, text);
  element.classList.toggle("placeholder", isPlaceholder);
  for (const scale of TEXT_SCALES) {
    element.style.setProperty("--scale", scale);
    if (panel.scrollHeight <= panel.clientHeight) break;
  }
}

export const focusHeading = () => document.querySelector("section:not([hidden]) h1")?.focus();

/**
 * Updates the children of `container` to match the new elements `children`. Falsy ones are skipped.
 *
 * A node with the same tag and `data-key` is updated in place, so it keeps its focus, a press in
 * progress and any typed text. If the focused node is removed, the focus moves to the control with
 * its `data-key` in the row at the same index. A handler must not capture a new element, since that
 * element may be discarded.
 */
export function renderChildren(container, children) {
  const focused = document.activeElement;
  const rowIndex = [...container.children].findIndex((row) => row.contains(focused));
  patchChildren(container, children.filter(Boolean));
  if (rowIndex < 0 || document.activeElement === focused) return;
  if (focused.isConnected) return focused.focus();
  const row = container.children[rowIndex] ?? container.lastElementChild;
  const controls = [...container.querySelectorAll(CONTROL_SELECTOR)].filter((control) => row.contains(control));
  const key = focused.closest("[data-key]")?.dataset.key;
  const target = controls.find(({ dataset }) => dataset.key === key) ?? controls[0];
  if (target) target.focus();
  else focusHeading();
}

function patchChildren(parent, children) {
  const unusedNodes = [...parent.childNodes];
  const nodes = children.map((child) => {
    const index = unusedNodes.findIndex((node) => node.nodeName === child.nodeName && node.dataset?.key === child.dataset?.key);
    return index < 0 ? child : patchNode(unusedNodes.splice(index, 1)[0], child);
  });
  for (const node of unusedNodes) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** Copies the attributes, handlers and children of `source` to `node`, and returns `node`. */
function patchNode(node, source) {
  if (node.nodeType === Node.TEXT_NODE) {
    setText(node, source.textContent);
    return node;
  }
  for (const name of new Set([...node.getAttributeNames(), ...source.getAttributeNames()])) {
    const value = source.getAttribute(name);
    if (name === "tabindex" || value === node.getAttribute(name)) continue; // Scanning sets `tabindex`.
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  for (const name of PATCHED_HANDLERS) node[name] = source[name];
  patchChildren(node, [...source.childNodes]);
  return node;
}

/**
 * Returns `items` with those that an earlier call had, at their old indices and marked `isRemoved`,
 * so that no row moves under the pointer. Items are identified by their `key`.
 */
export function retainRemovedItems(container, items, shouldRetain = () => true) {
  const keys = new Set(items.map(({ key }) => key));
  const result = [...items];
  displayedItems.get(container)?.forEach((item, index) => {
    if (!keys.has(item.key) && shouldRetain(item)) result.splice(index, 0, { ...item, isRemoved: true });
  });
  displayedItems.set(container, result);
  return result;
}

/** Drops the retained items of `container`, or of all containers. */
export const forgetRemovedItems = (container) => (container ? displayedItems.delete(container) : displayedItems.clear());

export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
