// A searchable list of functions, next to a pane that shows the selected one.

/** @import { Child } from "./dom.js" */
/** @import { KeyGroup } from "./shell.js" */
/** @import { State } from "./state.js" */
import { createChangeDetector, createElement, createNote, setChildren } from "./dom.js";
import { createMatcher } from "./format.js";
import { showStatus } from "./shell.js";
import { getState, pushState } from "./state.js";

/** The number of options that are added to the document at a time. */
const OPTION_BATCH_SIZE = 100;

/**
 * @typedef {object} SidebarItems
 * @property {string[]} keys The values of `fn` in the address.
 * @property {(index: number) => string} getSearchText
 * @property {(index: number) => Child[]} renderOption
 * @property {string} absenceReason Completes the sentence for a `fn` that is not among `keys`.
 * @property {string} [omissionNote]
 */

export class Sidebar {
  #items;
  #list = Object.assign(createElement("div", "options"), { role: "listbox", ariaLabel: "Functions", tabIndex: 0 });
  #hasQueryChanged = createChangeDetector();
  /** The indexes of the items that match the query. @type {number[]} */
  #matches = [];
  /** The index of the displayed item, or -1. */
  selectedIndex = -1;
  pane = createElement("article", "card pane");
  /** @type {KeyGroup} */
  keys = { description: "function", actions: { j: () => this.#moveSelection(1), k: () => this.#moveSelection(-1) } };

  /** @param {SidebarItems} items */
  constructor(items) {
    const list = this.#list;
    const note = items.omissionNote && createNote(items.omissionNote);
    this.#items = items;
    this.element = createElement("div", "split", createElement("aside", "card", list, note), this.pane);
    list.onscroll = () => {
      const isNearEnd = list.scrollHeight - list.scrollTop < 3 * list.clientHeight;
      if (isNearEnd) this.#renderOptions(list.childElementCount + OPTION_BATCH_SIZE);
    };
    list.onkeydown = (event) => {
      if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
      event.preventDefault();
      this.#moveSelection(event.key === "ArrowDown" ? 1 : -1);
    };
  }

  /** Whether the list is above the pane, as in a narrow window. */
  get isStacked() {
    return this.pane.offsetLeft === this.element.offsetLeft;
  }

  /**
   * Selects the function of `state` if it matches the query, and otherwise the first match. The address keeps the
   * former, so clearing the query returns to it.
   * @param {State} state
   */
  update({ fn, q }) {
    const { keys, getSearchText } = this.#items;
    if (this.#hasQueryChanged(q)) {
      const isMatch = createMatcher(q);
      this.#matches = [...keys.keys()].filter((index) => !q || isMatch(getSearchText(index)));
      setChildren(this.#list, []);
    }
    const requestedIndex = keys.indexOf(fn);
    const isAbsent = fn && !q && requestedIndex < 0;
    const position = isAbsent ? -1 : Math.max(0, this.#matches.indexOf(requestedIndex));
    this.selectedIndex = this.#matches[position] ?? -1;
    this.#renderOptions(position + OPTION_BATCH_SIZE);
    this.#markOption(position);
  }

  /** Explains why no function is selected. */
  createEmptyNote() {
    const { fn, q } = getState();
    if (q) return createNote(`No function matches “${q}”.`);
    return createNote(fn ? `${fn} ${this.#items.absenceReason}.` : "No function has samples here.");
  }

  /**
   * @param {number} index
   * @param {string} [historyGroup]
   */
  selectItem(index, historyGroup) {
    if (index >= 0) pushState({ fn: this.#items.keys[index], row: "", cold: "" }, historyGroup);
  }

  /** @param {number} step */
  #moveSelection(step) {
    const index = this.#matches[this.#matches.indexOf(this.selectedIndex) + step];
    if (index === undefined) showStatus(`There is no ${step > 0 ? "next" : "previous"} function in the list.`);
    else this.selectItem(index, "function");
  }

  /** @param {number} count */
  #renderOptions(count) {
    for (const index of this.#matches.slice(this.#list.childElementCount, count)) {
      const option = createElement("div", "", ...this.#items.renderOption(index));
      const onclick = () => this.selectItem(index);
      this.#list.append(Object.assign(option, { id: `option-${index}`, role: "option", onclick }));
    }
  }

  /** @param {number} position */
  #markOption(position) {
    const list = this.#list;
    const option = list.children[position];
    list.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    list.ariaActiveDescendantElement = option ?? null;
    if (!(option instanceof HTMLElement)) return;
    option.ariaSelected = "true";
    const minScrollTop = option.offsetTop + option.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(option.offsetTop, Math.max(list.scrollTop, minScrollTop));
  }
}
