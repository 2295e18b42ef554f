// The parts of the page that surround every view: tabs, search box, theme, keys and status messages.

/** @import { State } from "./state.js" */
/** @import { Fact } from "./types.js" */
import { pageData } from "./data.js";
import { createChangeDetector, createElement, getElement, setChildren } from "./dom.js";
import { createLink, getState, observeState, pushState, replaceState } from "./state.js";

/** @typedef {{description: string, actions: Record<string, () => void>}} KeyGroup */

/**
 * @typedef {object} View
 * @property {string} id The value of `view` in the address.
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(state: State, isEntering: boolean) => void} update Called while `element` is in the document.
 * @property {string} [searchLabel] If it is absent, a search opens the functions view.
 * @property {() => void} [submitSearch]
 * @property {KeyGroup[]} [keys]
 */

/** @typedef {{views: View[], caveats: string[], keys?: KeyGroup[]}} Layout */

export const FUNCTIONS_VIEW_ID = "functions";
const STATUS_TIMEOUT_MS = 8000;

const searchInput = /** @type {HTMLInputElement} */ (getElement("search"));
let statusTimer = 0;

/** @param {string} message */
export function showStatus(message) {
  getElement("status").textContent = message;
  clearTimeout(statusTimer);
  if (message) statusTimer = setTimeout(showStatus, STATUS_TIMEOUT_MS, "");
}

/** @param {Fact} fact */
export function createFact([label, text]) {
  return createElement("p", "fact", createElement("b", "", label), createElement("span", "", text));
}

function toggleTheme() {
  const isDark = (getState().theme || (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  replaceState({ theme: isDark ? "light" : "dark" });
}

/** @param {View} view */
function openView(view) {
  pushState({ view: view.id, q: "" });
}

/**
 * @param {Layout} layout
 * @returns {KeyGroup[]}
 */
function listGlobalKeys({ views, keys = [] }) {
  const viewActions = views.slice(0, 10).map((view, index) => [(index + 1) % 10, () => openView(view)]);
  return [
    { description: "view", actions: Object.fromEntries(viewActions) },
    { description: "search", actions: { "/": () => (searchInput.focus(), searchInput.select()) } },
    ...keys,
    { description: "theme", actions: { t: toggleTheme } },
  ];
}

/** @param {KeyGroup} group */
function createKeyHint({ description, actions }) {
  const keys = Object.keys(actions);
  const labels = keys.length > 2 ? [`${keys[0]}–${keys.at(-1)}`] : keys;
  return createElement("span", "", ...labels.map((label) => createElement("kbd", "", label)), description);
}

/**
 * @param {Layout} layout
 * @param {View} activeView
 */
function renderShell(layout, activeView) {
  const tabs = layout.views.map((view) => {
    const tab = createLink({ view: view.id, q: "" }, "", view.title);
    return Object.assign(tab, { id: `tab-${view.id}`, ariaCurrent: view === activeView ? "page" : null });
  });
  setChildren(getElement("tabs"), tabs);
  setChildren(
    getElement("caveats"),
    layout.caveats.map((caveat) => createFact(["caveat", caveat])),
  );
  setChildren(getElement("keys"), [...(activeView.keys ?? []), ...listGlobalKeys(layout)].map(createKeyHint));
  setChildren(getElement("view"), [activeView.element]);
  searchInput.placeholder = searchInput.ariaLabel = activeView.searchLabel ?? "Search functions";
  scrollTo(0, 0);
}

/** @param {() => View} getActiveView */
function bindSearchInput(getActiveView) {
  searchInput.oninput = () => {
    const { id, searchLabel } = getActiveView();
    pushState({ q: searchInput.value, view: searchLabel ? id : FUNCTIONS_VIEW_ID }, "search");
  };
  searchInput.onkeydown = (event) => {
    if (event.key === "Enter") {
      searchInput.blur();
      getActiveView().submitSearch?.();
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      findAction(getActiveView().keys, event.key === "ArrowDown" ? "j" : "k")?.();
    }
  };
}

/**
 * @param {KeyGroup[] | undefined} groups
 * @param {string} key
 */
function findAction(groups, key) {
  return groups?.find(({ actions }) => Object.hasOwn(actions, key))?.actions[key];
}

/**
 * @param {KeyboardEvent} event
 * @param {Layout} layout
 * @param {View} activeView
 */
function handleKey(event, layout, activeView) {
  if (event.key === "Escape") {
    event.preventDefault();
    const clearsSearch = getState().q || event.target === searchInput;
    searchInput.blur();
    pushState(clearsSearch ? { q: "" } : { zoom: "" });
    return;
  }
  // Some keyboard layouts need AltGr or Option to type a bracket.
  const isShortcut = event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(event.key));
  if (isShortcut || event.target === searchInput) return;
  const otherView = layout.views.find((view) => findAction(view.keys, event.key));
  const action =
    findAction([...(activeView.keys ?? []), ...listGlobalKeys(layout)], event.key) ??
    (otherView && (() => openView(otherView)));
  if (!action) return;
  event.preventDefault();
  action();
}

/** Publishes the heights of the sticky bars, which depend on line wrapping, as CSS properties. */
function observeStickyBars() {
  for (const id of ["toolbar", "keys"]) {
    const bar = getElement(id);
    const publishHeight = () => {
      const height = getComputedStyle(bar).position === "sticky" ? bar.offsetHeight : 0;
      document.documentElement.style.setProperty(`--${id}-height`, `${height}px`);
    };
    new ResizeObserver(publishHeight).observe(bar);
    addEventListener("resize", publishHeight);
  }
}

/** @param {(state: State) => Layout} getLayout Must return the same object for as long as the views are the same. */
export function startPage(getLayout) {
  const getActiveView = () => {
    const { views } = getLayout(getState());
    return views.find((view) => view.id === getState().view) ?? views[0];
  };
  const hasViewChanged = createChangeDetector();
  document.title = `corewait: ${pageData.title}`;
  getElement("title").textContent = pageData.title;
  getElement("environment").textContent = pageData.environment.join(" · ");
  getElement("theme").onclick = toggleTheme;
  document.onkeydown = (event) => handleKey(event, getLayout(getState()), getActiveView());
  bindSearchInput(getActiveView);
  observeStickyBars();
  observeState((state) => {
    const [view, focusedId] = [getActiveView(), document.activeElement?.id];
    const isEntering = hasViewChanged(view);
    document.documentElement.dataset.theme = state.theme;
    if (searchInput.value !== state.q) searchInput.value = state.q;
    showStatus("");
    if (isEntering) renderShell(getLayout(state), view);
    view.update(state, isEntering);
    if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
  });
}
