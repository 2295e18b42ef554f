// The view state, which is stored in the fragment of the address, and the session history.

/** @import { Child } from "./dom.js" */
import { createButton, createElement } from "./dom.js";

const STATE_KEYS = /** @type {const} */ (["view", "phase", "fn", "row", "cold", "q", "zoom", "open", "theme"]);
/** Browsers reject more than about 10 history updates per second, which a repeating key would exceed. */
const WRITE_DELAY_MS = 120;

/** @typedef {Record<(typeof STATE_KEYS)[number], string>} State An empty string stands for the default. */

let currentState = parseFragment();
/** @type {(state: State) => void} */
let renderState;
let previousGroup = "";
let writeTimer = 0;

function parseFragment() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return /** @type {State} */ (Object.fromEntries(STATE_KEYS.map((key) => [key, parameters.get(key) ?? ""])));
}

/** @param {State} state */
function formatFragment(state) {
  return `#${new URLSearchParams(STATE_KEYS.filter((key) => state[key]).map((key) => [key, state[key]]))}`;
}

function writeHistoryEntry() {
  clearTimeout(writeTimer);
  writeTimer = 0;
  history.replaceState({ scrollY }, "", formatFragment(currentState));
}

function scheduleHistoryWrite() {
  writeTimer ||= setTimeout(writeHistoryEntry, WRITE_DELAY_MS);
}

function restoreHistoryEntry() {
  // The theme applies to the whole visit, so only a new address, which has no `history.state`, can change it.
  const parsed = parseFragment();
  currentState = { ...parsed, theme: (!history.state && parsed.theme) || currentState.theme };
  previousGroup = "";
  renderState(currentState);
  if (history.state) scrollTo(0, history.state.scrollY);
  writeHistoryEntry();
}

/**
 * Calls `render` now and after each change of the state.
 * @param {(state: State) => void} render
 */
export function observeState(render) {
  renderState = render;
  history.scrollRestoration = "manual";
  addEventListener("popstate", restoreHistoryEntry);
  addEventListener("scroll", scheduleHistoryWrite);
  restoreHistoryEntry();
}

export function getState() {
  return currentState;
}

/**
 * Applies `changes` to the current history entry.
 * @param {Partial<State>} changes
 */
export function replaceState(changes) {
  currentState = { ...currentState, ...changes };
  scheduleHistoryWrite();
  renderState(currentState);
}

/**
 * Applies `changes` in a new history entry.
 * @param {Partial<State>} changes
 * @param {string} [group] Consecutive calls with the same group share one entry.
 */
export function pushState(changes, group = "") {
  const fragment = formatFragment({ ...currentState, ...changes });
  if (fragment !== formatFragment(currentState) && (!group || group !== previousGroup)) {
    writeHistoryEntry();
    history.pushState({ scrollY }, "", fragment);
    previousGroup = group;
  }
  replaceState(changes);
}

/**
 * Creates a link to the current state with `changes` applied.
 * @param {Partial<State>} changes
 * @param {string} className
 * @param {...Child} children
 */
export function createLink(changes, className, ...children) {
  const link = createElement("a", className, ...children);
  const updateTarget = () => (link.href = formatFragment({ ...currentState, ...changes }));
  updateTarget();
  link.onpointerenter = link.onfocus = updateTarget;
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    pushState(changes);
  };
  return link;
}

/** Returns the IDs of the sections and tree nodes whose expansion differs from their default. */
export function getToggledIds() {
  return new Set(currentState.open.split(".").filter(Boolean));
}

/** @param {string} id */
export function toggleExpansion(id) {
  pushState({ open: [...getToggledIds().symmetricDifference(new Set([id]))].join(".") }, "open");
}

/**
 * Returns the first `limit` of `items`, or all if section `id` is expanded, and the button that switches between both.
 * @template Item
 * @param {string} id
 * @param {Item[]} items
 * @param {number} limit
 * @returns {[Item[], Child]}
 */
export function limitItems(id, items, limit) {
  if (items.length <= limit) return [items, null];
  const isExpanded = getToggledIds().has(id);
  const text = isExpanded ? `Show the first ${limit}` : `Show all ${items.length}`;
  return [isExpanded ? items : items.slice(0, limit), createButton(`expand-${id}`, text, () => toggleExpansion(id))];
}
