// The first view of a page: summary cards, with the flame graph below them.

/** @import { CallTree } from "./call_tree.js" */
/** @import { Child } from "./dom.js" */
/** @import { FlameStyle } from "./flame_graph.js" */
/** @import { View } from "./shell.js" */
import { createChangeDetector, createElement, setChildren } from "./dom.js";
import { FlameGraph } from "./flame_graph.js";

/**
 * @param {() => Child[]} renderCards
 * @param {CallTree | null} tree
 * @param {FlameStyle} flameStyle
 * @returns {View}
 */
export function createOverview(renderCards, tree, flameStyle) {
  const cards = createElement("div", "cards");
  const graph = tree && new FlameGraph(tree, flameStyle);
  const hasChanged = createChangeDetector();
  return {
    id: "overview",
    title: "Overview",
    element: createElement("div", "overview", cards, graph?.element),
    update(state) {
      if (hasChanged(state.open)) setChildren(cards, renderCards());
      graph?.update(state);
    },
  };
}
