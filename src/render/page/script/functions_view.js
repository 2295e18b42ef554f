// The list of functions and the listing of the selected one, for a report or a diff.

/** @import { Child } from "./dom.js" */
/** @import { FunctionIndex } from "./function_index.js" */
/** @import { View } from "./shell.js" */
/** @import { State } from "./state.js" */
/** @import { Entry, FunctionTable } from "./types.js" */
import { createButton, createChangeDetector, createElement, createNote, setChildren } from "./dom.js";
import { formatCount, getFoldedName, getFullName } from "./format.js";
import { FUNCTIONS_VIEW_ID, showStatus } from "./shell.js";
import { Sidebar } from "./sidebar.js";
import { getState, pushState } from "./state.js";

/**
 * @template Summary, Line
 * @typedef {object} ListingRenderer
 * @property {string} markedRowName The term for a row with the class `marked`.
 * @property {(summary: Summary) => [figure: Child, bar: Child]} renderOption
 * @property {(summary: Summary, key: string) => Child[]} renderSummary
 * @property {(summary: Summary, lines: Line[]) => HTMLElement} renderListing An instruction's row has `data-row` and
 *   `data-heat`, and a fold has the class `fold`.
 */

const COLD_CODE_NOTES = {
  size: "This function's cold code is omitted to keep the page under 5 MB. A page made with --fn includes it.",
  length: "This function is too long to unfold on a page. show --listing --json prints all of it.",
  none: "This function has no folded cold code.",
};

/**
 * @template Summary, Line
 * @implements {View}
 */
export class FunctionsView {
  id = FUNCTIONS_VIEW_ID;
  title = "Functions";
  #entries;
  #functionKeys;
  #renderer;
  #sidebar;
  #hasFunctionChanged = createChangeDetector();
  #hasListingChanged = createChangeDetector();
  #hasTargetChanged = createChangeDetector();

  /**
   * @param {FunctionTable<Summary, Line>} functions
   * @param {FunctionIndex} functionIndex
   * @param {ListingRenderer<Summary, Line>} renderer
   */
  constructor({ entries, omittedCount }, { keys }, renderer) {
    this.#entries = entries;
    this.#functionKeys = keys;
    this.#renderer = renderer;
    this.#sidebar = new Sidebar({
      keys,
      getSearchText: (index) => `${keys[index]} ${entries[index][1]}`,
      renderOption: (index) => {
        const [name, , summary] = entries[index];
        const [figure, bar] = renderer.renderOption(summary);
        return [figure, createElement("span", "code", getFoldedName(name)), bar];
      },
      absenceReason: "has no listing here: it has no samples of its own, or too few for the page",
      omissionNote: omittedCount
        ? `${formatCount(omittedCount, "smaller function")} omitted; select some with --fn.`
        : "",
    });
    this.element = this.#sidebar.element;
    this.searchLabel = `Search ${formatCount(entries.length, "function")}`;
    this.keys = [
      this.#sidebar.keys,
      { description: renderer.markedRowName, actions: { n: () => this.#moveRow(1), p: () => this.#moveRow(-1) } },
      { description: "cold code", actions: { u: () => this.#toggleColdCode() } },
    ];
  }

  submitSearch() {
    this.#sidebar.selectItem(this.#sidebar.selectedIndex);
  }

  /**
   * @param {State} state
   * @param {boolean} isEntering
   */
  update(state, isEntering) {
    const sidebar = this.#sidebar;
    sidebar.update(state);
    const entry = this.#entries[sidebar.selectedIndex];
    // `row` and `cold` belong to `fn`, which a search can hide.
    const { row, cold } = state.fn === this.#functionKeys[sidebar.selectedIndex] ? state : { row: "", cold: "" };
    if (this.#hasListingChanged(entry ?? `${state.fn} ${state.q}`, cold)) {
      setChildren(sidebar.pane, entry ? this.#renderFunction(entry, Boolean(cold)) : [sidebar.createEmptyNote()]);
    }
    const rows = this.#findRows("[data-row]");
    const selectedRow = rows.find(({ dataset }) => dataset.row === row);
    this.#findRows("[aria-current]").forEach((other) => (other.ariaCurrent = null));
    if (selectedRow) selectedRow.ariaCurrent = "true";

    const isNewFunction = this.#hasFunctionChanged(entry) || isEntering;
    const isNewTarget = (this.#hasTargetChanged(state.fn, state.row) || isEntering) && state.fn;
    // In the stacked layout, scrolling to a search result would move the search box out of the window.
    if (!isNewTarget && (!isNewFunction || sidebar.isStacked)) return;
    if (isNewFunction && !sidebar.isStacked) scrollTo(0, 0);
    const getHeat = (/** @type {HTMLElement} */ { dataset }) => Number(dataset.heat);
    const hottestRow = rows.reduce((hottest, other) => (getHeat(other) > getHeat(hottest) ? other : hottest), rows[0]);
    this.#revealRow(selectedRow ?? hottestRow ?? sidebar.pane);
  }

  /**
   * @param {Entry<Summary, Line>} entry
   * @param {boolean} showsColdCode
   */
  #renderFunction([name, library, summary, folded, full], showsColdCode) {
    const canUnfold = Array.isArray(full);
    const lines = canUnfold && showsColdCode ? full : folded;
    const buttonText = showsColdCode ? "Fold cold code" : "Show cold code";
    const button = canUnfold && createButton("cold-code", buttonText, () => this.#toggleColdCode());
    const listing = this.#renderer.renderListing(summary, lines);
    listing.classList.toggle("unfoldable", canUnfold);
    listing.onclick = (event) => this.#handleClick(/** @type {Element} */ (event.target));
    const details = this.#renderer.renderSummary(summary, this.#functionKeys[this.#sidebar.selectedIndex]);
    return [
      createElement("header", "", createElement("h2", "code", getFoldedName(name)), button),
      typeof name !== "string" && createElement("p", "code muted", getFullName(name)),
      createElement("p", "summary", ...details, createElement("span", "muted", library)),
      typeof full === "string" && createNote(COLD_CODE_NOTES[full]),
      lines.length > 0 ? listing : createNote("The recording has no code for these samples."),
    ];
  }

  /** @param {string} selector */
  #findRows(selector) {
    return /** @type {HTMLElement[]} */ ([...this.#sidebar.pane.querySelectorAll(selector)]);
  }

  /** @param {HTMLElement} row */
  #isRowVisible(row) {
    const { top, bottom } = row.getBoundingClientRect();
    const headerBottom = this.#sidebar.pane.querySelector("header")?.getBoundingClientRect().bottom ?? 0;
    const footerHeight = parseFloat(getComputedStyle(row).getPropertyValue("--keys-height"));
    return top >= Math.max(0, headerBottom) && bottom <= innerHeight - footerHeight;
  }

  /** @param {HTMLElement} row */
  #revealRow(row) {
    if (!this.#isRowVisible(row)) row.scrollIntoView({ block: "center" });
  }

  /**
   * @param {Partial<State>} changes
   * @param {string} [historyGroup]
   */
  #updateFunctionState(changes, historyGroup) {
    const fn = this.#functionKeys[this.#sidebar.selectedIndex];
    pushState({ ...(fn !== getState().fn && { fn, row: "", cold: "" }), ...changes }, historyGroup);
  }

  /** @param {Element} target */
  #handleClick(target) {
    const row = target.closest("[data-row], .fold");
    if (!(row instanceof HTMLElement) || getSelection()?.isCollapsed === false) return;
    if (row.dataset.row) return this.#updateFunctionState({ row: row.dataset.row }, "row");
    const rows = this.#findRows("[data-row], .fold");
    return this.#toggleColdCode(rows.slice(0, rows.indexOf(row)).reverse());
  }

  /** @param {number} step */
  #moveRow(step) {
    const rows = this.#findRows(".marked, [aria-current]");
    if (!rows.some((row) => row.matches(".marked"))) {
      showStatus(`There is no ${this.#renderer.markedRowName} here.`);
      return;
    }
    const position = rows.findIndex((row) => row.ariaCurrent);
    const nextRow = /** @type {HTMLElement} */ (
      rows.at((position < 0 ? Math.min(step, 0) : position + step) % rows.length)
    );
    this.#updateFunctionState({ row: nextRow.dataset.row }, "row");
    this.#revealRow(nextRow);
    if (nextRow === rows[position]) showStatus(`This is the function's only ${this.#renderer.markedRowName}.`);
  }

  /** @param {HTMLElement[]} [anchors] The first of these rows that is in both listings keeps its window position. */
  #toggleColdCode(anchors) {
    const full = this.#entries[this.#sidebar.selectedIndex]?.[4];
    if (!Array.isArray(full)) {
      showStatus(COLD_CODE_NOTES[full ?? "none"]);
      return;
    }
    const visibleRows = [...this.#findRows("[aria-current]"), ...this.#findRows("[data-row]")].filter((row) =>
      this.#isRowVisible(row),
    );
    const offsets = (anchors ?? visibleRows).map((row) => ({
      id: row.dataset.row,
      top: row.getBoundingClientRect().top,
    }));
    const previousScrollY = scrollY;
    const isUnfolded = getState().cold && getState().fn === this.#functionKeys[this.#sidebar.selectedIndex];
    this.#updateFunctionState({ cold: isUnfolded ? "" : "1" });
    const rowsById = new Map(this.#findRows("[data-row]").map((row) => [row.dataset.row, row]));
    const anchor = offsets.find(({ id }) => rowsById.has(id));
    const anchorRow = rowsById.get(anchor?.id);
    if (anchor && anchorRow) scrollBy(0, anchorRow.getBoundingClientRect().top - anchor.top);
    else scrollTo(0, previousScrollY);
  }
}
