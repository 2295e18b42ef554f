// Expandable trees of callees and callers, with total, self and causes.

/** @import { CallNode, CallTree, Frame } from "./call_tree.js" */
/** @import { Share } from "./types.js" */
import { addComponents, normalizeComponents } from "./call_tree.js";
import { createLabeledCauseBar } from "./causes.js";
import { createButton, createElement, createNote } from "./dom.js";
import { formatShare, getFoldedName, sumValues } from "./format.js";
import { createLink, getToggledIds, limitItems, toggleExpansion } from "./state.js";

/**
 * One row, which merges call tree nodes of the same function.
 * @typedef {object} TreeRow
 * @property {string} id
 * @property {CallNode} node The first of the merged nodes.
 * @property {Share[]} components
 * @property {Share | null} self
 * @property {() => TreeRow[]} listChildren
 */

/** A row starts expanded if it has this fraction of the tree's cost. */
const MIN_EXPANDED_FRACTION = 0.04;
/** After this many rows, the others start collapsed. */
const MAX_EXPANDED_ROW_COUNT = 120;
const INITIAL_CHILD_COUNT = 12;

/**
 * @param {CallNode[]} nodes
 * @returns {Share[]}
 */
function sumNodeComponents(nodes) {
  const sums = nodes[0].components.map(() => 0);
  for (const node of nodes) addComponents(sums, node.components);
  return sums;
}

/** @param {TreeRow[]} rows */
function sortRows(rows) {
  return rows.sort((a, b) => sumValues(b.components) - sumValues(a.components));
}

/**
 * Merges the children of `parents` by function.
 * @param {CallNode[]} parents
 * @param {(node: CallNode) => CallNode | never[]} mapChild Replaces a child, or drops it.
 * @param {string} idPrefix
 * @returns {TreeRow[]}
 */
export function listCallees(parents, mapChild, idPrefix) {
  const children = parents.flatMap((parent) => parent.children).flatMap(mapChild);
  const rows = [...Map.groupBy(children, (child) => child.frame).values()].map((nodes) => ({
    id: `${idPrefix}${nodes[0].index}`,
    node: nodes[0],
    components: sumNodeComponents(nodes),
    self: sumValues(nodes.map((node) => node.self)),
    listChildren: () => listCallees(nodes, mapChild, idPrefix),
  }));
  return sortRows(rows);
}

/**
 * Merges the next callers of `paths` by function. A path has the cost of its `origin`.
 * @param {{origin: CallNode, caller: CallNode}[]} paths
 * @param {(node: CallNode) => CallNode} skipWrappers
 * @returns {TreeRow[]}
 */
export function listCallers(paths, skipWrappers) {
  const extendedPaths = paths.flatMap(({ origin, caller: callee }) => {
    let caller = callee.parent;
    while (caller && skipWrappers(caller) !== caller) caller = caller.parent;
    return caller?.parent ? { origin, caller } : [];
  });
  const rows = [...Map.groupBy(extendedPaths, ({ caller }) => caller.frame).values()].map((group) => ({
    id: `${group[0].origin.index}-${group[0].caller.index}`,
    node: group[0].caller,
    components: sumNodeComponents(group.map(({ origin }) => origin)),
    self: null,
    listChildren: () => listCallers(group, skipWrappers),
  }));
  return sortRows(rows);
}

/**
 * @param {CallTree} tree
 * @param {TreeRow} row
 * @param {number} depth
 * @param {boolean | null} isExpanded Null for a leaf.
 */
function renderTreeRow(tree, { id, node, components, self }, depth, isExpanded) {
  const { name, key, isInlined } = node.frame;
  const toggle = createButton(`node-${id}`, isExpanded ? "▾" : "▸", () => toggleExpansion(id));
  Object.assign(toggle, { ariaExpanded: String(isExpanded), ariaLabel: getFoldedName(name) });
  const listing = tree.resolveListing(node);
  const label = createElement(
    "span",
    "",
    createLink({ view: "callers", fn: key, row: "", cold: "", q: "" }, "code", getFoldedName(name)),
    isInlined && createElement("span", "muted", " inlined"),
    listing && " ",
    listing && createLink(listing, "secondary", "listing"),
  );
  const element = createElement(
    "div",
    "tree-row",
    createElement("b", "number", formatShare(sumValues(components))),
    createElement("span", "number muted", self ? formatShare(self) : ""),
    createElement("span", "tree-name", isExpanded === null ? createElement("span", "") : toggle, label),
    createLabeledCauseBar(normalizeComponents(components)),
  );
  element.style.setProperty("--depth", String(depth));
  return element;
}

/**
 * @param {CallTree} tree
 * @param {TreeRow[]} roots
 * @param {object} options
 * @param {string} options.id
 * @param {Set<Frame>} [options.matches] If it has any frames, the rows start expanded down to these.
 */
export function createTreeTable(tree, roots, { id, matches = new Set() }) {
  if (roots.length === 0) return createNote("None.");
  const minExpandedShare = MIN_EXPANDED_FRACTION * sumValues(roots.flatMap((row) => row.components));
  const toggledIds = getToggledIds();
  const titles = [
    ["total", "number"],
    [roots[0].self === null ? "" : "self", "number"],
    ["function", ""],
    ["causes", ""],
  ];
  const header = createElement(
    "div",
    "tree-row muted",
    ...titles.map(([title, className]) => createElement("span", className, title)),
  );
  const table = createElement("div", "tree", header);
  // Only rows that start visible are counted, so that toggling one row leaves the others as they are.
  let defaultRowCount = 0;
  /** @type {(rows: TreeRow[], parentId: string, depth: number, isInitial: boolean) => void} */
  const appendRows = (rows, parentId, depth, isInitial) => {
    const [visibleRows, expandButton] = limitItems(`${parentId}all`, rows, INITIAL_CHILD_COUNT);
    for (const [position, row] of visibleRows.entries()) {
      const isRelevant =
        matches.size > 0 ? !matches.has(row.node.frame) : sumValues(row.components) >= minExpandedShare;
      const isCounted = isInitial && position < INITIAL_CHILD_COUNT;
      const startsExpanded = isCounted && ++defaultRowCount < MAX_EXPANDED_ROW_COUNT && isRelevant;
      const [children, isExpanded] = [row.listChildren(), startsExpanded !== toggledIds.has(row.id)];
      const element = renderTreeRow(tree, row, depth, children.length > 0 ? isExpanded : null);
      element.classList.toggle("match", matches.has(row.node.frame));
      table.append(element);
      if (isExpanded) appendRows(children, row.id, depth + 1, startsExpanded);
    }
    if (!expandButton) return;
    const element = createElement("div", "tree-row", createElement("span", "tree-name expander", expandButton));
    element.style.setProperty("--depth", String(depth));
    table.append(element);
  };
  appendRows(roots, id, 0, true);
  return table;
}
