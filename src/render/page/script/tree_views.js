// The call tree view and the callers view.

/** @import { CallNode, CallTree, Frame } from "./call_tree.js" */
/** @import { View } from "./shell.js" */
import { NO_STACKS_NOTE, createWrapperSkipper, createWrapperToggle } from "./call_tree.js";
import { createCard, createChangeDetector, createElement, createNote, setChildren } from "./dom.js";
import { formatShare, getFoldedName, getFullName, sumValues } from "./format.js";
import { Sidebar } from "./sidebar.js";
import { createLink } from "./state.js";
import { createTreeTable, listCallees, listCallers } from "./tree_table.js";

/** A smaller relative difference between a function's cost and that of its nodes is due to rounding. */
const MIN_OMITTED_FRACTION = 0.02;

/**
 * @param {string} id
 * @param {string} title
 * @returns {View}
 */
function createNoStacksView(id, title) {
  return { id, title, element: createCard(title, createNote(NO_STACKS_NOTE)), update: () => undefined };
}

/**
 * Returns the nodes that are on a stack with one of `frames`.
 * @param {CallTree} tree
 * @param {Set<Frame>} frames
 */
function findRelatedNodes(tree, frames) {
  const outermostNodes = tree.findOutermostNodes(frames);
  const related = new Set(outermostNodes);
  for (const node of related) node.children.forEach((child) => related.add(child));
  for (const node of outermostNodes) {
    for (let caller = node.parent; caller && !related.has(caller); caller = caller.parent) related.add(caller);
  }
  return related;
}

/**
 * @param {CallTree} tree
 * @param {string} query
 */
function renderCallTree(tree, query) {
  const matches = tree.findFrames(query);
  const skipWrappers = createWrapperSkipper(matches);
  const related = query.trim() ? findRelatedNodes(tree, matches) : null;
  const mapChild = (/** @type {CallNode} */ node) => (related?.has(node) === false ? [] : skipWrappers(node));
  const roots = listCallees([tree.nodes[0]], mapChild, "t");
  return createCard(
    "Call tree",
    createElement(
      "div",
      "controls",
      createNote("A function's name opens its callers. ", tree.note),
      createWrapperToggle(),
    ),
    related?.size === 0
      ? createNote(`No function matches “${query}”.`)
      : createTreeTable(tree, roots, { id: "t", matches }),
  );
}

/**
 * @param {CallTree | null} tree
 * @returns {View}
 */
export function createCallTreeView(tree) {
  const [id, title] = ["tree", "Call tree"];
  if (!tree) return createNoStacksView(id, title);
  const [element, hasChanged] = [createElement("div", ""), createChangeDetector()];
  return {
    id,
    title,
    element,
    searchLabel: "Filter by function",
    update: ({ q, open }) => hasChanged(q, open) && setChildren(element, [renderCallTree(tree, q)]),
  };
}

/**
 * @param {CallTree} tree
 * @param {Frame} frame
 */
function renderCallers(tree, frame) {
  const nodes = tree.findOutermostNodes(new Set([frame]));
  const skipWrappers = createWrapperSkipper(new Set());
  const listing = tree.resolveListing(nodes[0]);
  const omittedShare = frame.inclusiveShare - sumValues(nodes.map((node) => node.total));
  const callers = listCallers(
    nodes.map((node) => ({ origin: node, caller: node })),
    skipWrappers,
  );
  return [
    createElement("header", "", createElement("h2", "code", getFoldedName(frame.name)), createWrapperToggle()),
    typeof frame.name !== "string" && createElement("p", "code muted", getFullName(frame.name)),
    createElement(
      "p",
      "summary",
      createElement("b", "", `${formatShare(frame.inclusiveShare)} with its callees`),
      listing && createLink(listing, "", "Listing"),
    ),
    omittedShare > MIN_OMITTED_FRACTION * frame.inclusiveShare &&
      createNote(`${formatShare(omittedShare)} is in stacks too small for the page; show --callers includes them.`),
    createElement("h3", "", "Called by"),
    createTreeTable(tree, callers, { id: "r" }),
    createElement("h3", "", "Calls"),
    createTreeTable(tree, listCallees(nodes, skipWrappers, "e"), { id: "e" }),
  ];
}

/**
 * @param {CallTree | null} tree
 * @returns {View}
 */
export function createCallersView(tree) {
  const [id, title] = ["callers", "Callers"];
  if (!tree) return createNoStacksView(id, title);
  const frames = tree.frames.slice(1).filter((frame) => frame.inclusiveShare > 0);
  frames.sort((a, b) => b.inclusiveShare - a.inclusiveShare);
  const sidebar = new Sidebar({
    keys: frames.map((frame) => frame.key),
    getSearchText: (index) => frames[index].key,
    renderOption: (index) => [
      createElement("span", "number", formatShare(frames[index].inclusiveShare)),
      createElement("span", "code", getFoldedName(frames[index].name)),
    ],
    absenceReason: "is in no stack on this page",
  });
  const [hasContentChanged, hasFunctionChanged] = [createChangeDetector(), createChangeDetector()];
  return {
    id,
    title,
    element: sidebar.element,
    searchLabel: "Search functions",
    submitSearch: () => sidebar.selectItem(sidebar.selectedIndex),
    keys: [sidebar.keys],
    update(state, isEntering) {
      sidebar.update(state);
      const frame = frames[sidebar.selectedIndex];
      if (hasContentChanged(frame ?? `${state.fn} ${state.q}`, state.open)) {
        setChildren(sidebar.pane, frame ? renderCallers(tree, frame) : [sidebar.createEmptyNote()]);
      }
      if (!(hasFunctionChanged(state.fn) || isEntering) || !state.fn) return;
      if (sidebar.isStacked) sidebar.pane.scrollIntoView();
      else scrollTo(0, 0);
    },
  };
}
