// Tables of typed cells. Each `TableData` becomes a view with no code of its own.

/** @import { Child } from "./dom.js" */
/** @import { FunctionIndex } from "./function_index.js" */
/** @import { View } from "./shell.js" */
/** @import { Cell, Name, TableData } from "./types.js" */
import { createChangeLabel, createKindLabel, createLabeledCauseBar } from "./causes.js";
import { createCard, createChangeDetector, createElement, createNote, setChildren } from "./dom.js";
import { createMatcher, formatCount, formatShare, getFoldedName, getFullName } from "./format.js";
import { createSourceText } from "./function_index.js";
import { limitItems } from "./state.js";

const INITIAL_ROW_COUNT = 50;
/** The number of frames that a collapsed stack shows, from the one that the user's code calls. */
const STACK_SUMMARY_LENGTH = 3;

/**
 * Creates a table whose columns are aligned like the cells of its first row.
 * @param {string[]} columns
 * @param {HTMLElement[][]} rows
 */
export function createTable(columns, rows) {
  const classNames = columns.map((_, index) => (rows[0]?.[index].matches(".number") ? "number" : ""));
  const createRow = (/** @type {HTMLElement[]} */ contents) => {
    const cells = contents.map((content, index) => {
      const cell = createElement("td", classNames[index], content);
      if (classNames[index]) cell.dataset.label = columns[index];
      return cell;
    });
    return createElement("tr", "", ...cells);
  };
  const header = createElement(
    "tr",
    "",
    ...columns.map((title, index) => createElement("th", classNames[index], title)),
  );
  return createElement(
    "table",
    "",
    createElement("thead", "", header),
    createElement("tbody", "", ...rows.map(createRow)),
  );
}

/**
 * @param {Name[]} stack Outermost first.
 * @param {number} userIndex
 */
function createStack(stack, userIndex) {
  if (stack.length === 0) return createElement("span", "muted", "not sampled");
  const names = stack.toReversed();
  const summary = stack
    .slice(0, userIndex + 2)
    .slice(-STACK_SUMMARY_LENGTH)
    .map(getFoldedName)
    .reverse()
    .join(" ← ");
  const frames = createElement("ol", "", ...names.map((name) => createElement("li", "", getFullName(name))));
  return createElement("details", "code", createElement("summary", "", summary), frames);
}

/**
 * @param {Cell} cell
 * @param {FunctionIndex} functionIndex
 */
function renderCell(cell, functionIndex) {
  if ("number" in cell) return createElement("span", "number", cell.number);
  if ("share" in cell) return createElement("b", "number", formatShare(cell.share));
  if ("code" in cell) return createElement("span", "code", cell.code);
  if ("kind" in cell) return createKindLabel(cell.kind);
  if ("change" in cell) return createChangeLabel(cell.change);
  if ("causes" in cell) return createLabeledCauseBar(cell.causes);
  if ("function" in cell) return functionIndex.createFunctionLink(...cell.function);
  if ("source" in cell) return createSourceText(cell.source);
  if ("stack" in cell) return createStack(...cell.stack);
  if ("indented" in cell) return createElement("span", `depth-${cell.indented[0]}`, cell.indented[1]);
  return createElement("span", "", cell.text);
}

/** @param {Cell[]} cells */
function getRowText(cells) {
  const values = cells.flatMap((cell) => ("function" in cell ? cell.function[0] : Object.values(cell).flat(3)));
  return values.filter((value) => typeof value === "string").join(" ");
}

/**
 * @param {TableData} table
 * @param {FunctionIndex} functionIndex
 * @param {string} query
 * @returns {Child[]}
 */
function renderRows({ id, columns, rows, omittedCount }, functionIndex, query) {
  const isMatch = createMatcher(query);
  const [visibleRows, expandButton] = limitItems(
    id,
    rows.filter((cells) => isMatch(getRowText(cells))),
    INITIAL_ROW_COUNT,
  );
  const contents = visibleRows.map((cells) => cells.map((cell) => renderCell(cell, functionIndex)));
  return [
    contents.length > 0 ? createTable(columns, contents) : rows.length > 0 && createNote(`No row matches “${query}”.`),
    expandButton,
    omittedCount > 0 && createNote(`${formatCount(omittedCount, "smaller row")} omitted.`),
  ];
}

/**
 * @param {TableData} table
 * @param {FunctionIndex} functionIndex
 * @returns {View}
 */
export function createTableView(table, functionIndex) {
  const { id, title, description } = table;
  const element = createElement("div", "");
  const hasChanged = createChangeDetector();
  return {
    id,
    title,
    element,
    searchLabel: "Filter rows",
    update({ q, open }) {
      if (!hasChanged(q, open)) return;
      setChildren(element, [createCard(title, createNote(description), ...renderRows(table, functionIndex, q))]);
    },
  };
}
