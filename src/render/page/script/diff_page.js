// The entry point of the `diff` page.

/** @import { FlameStyle } from "./flame_graph.js" */
/** @import { Layout } from "./shell.js" */
/** @import { DiffContent, Share } from "./types.js" */
import { CallTree } from "./call_tree.js";
import { createCauseBar, createChangeLabel, getCauseName } from "./causes.js";
import { pageData } from "./data.js";
import { SIDE_LABELS, diffRenderer } from "./diff_listing.js";
import { createCard, createElement, createNote } from "./dom.js";
import { createFlameView } from "./flame_graph.js";
import { FULL_SHARE, formatAmount } from "./format.js";
import { FunctionIndex } from "./function_index.js";
import { FunctionsView } from "./functions_view.js";
import { createOverview } from "./overview.js";
import { createFact, startPage } from "./shell.js";
import { createTable, createTableView } from "./table_view.js";

const diff = /** @type {DiffContent} */ (pageData.content);

/** @param {Share} share */
function formatTreeCost(share) {
  const [fullCost, isTime] = diff.treeScale;
  return formatAmount((fullCost * share) / FULL_SHARE, isTime);
}

/** @type {FlameStyle} */
const differentialStyle = {
  title: "Differential flame graph · width is the cost in A plus that in B",
  renderLegend: () => [
    createElement("span", "swatch slower", "slower in B"),
    createElement("span", "swatch faster", "faster in B"),
    createElement("span", "swatch none", "within noise"),
  ],
  paintFrame(element, { components: [a, b], isSignificant }) {
    const direction = b > a ? "slower" : "faster";
    element.classList.add(isSignificant ? direction : "none");
    if (isSignificant) element.style.setProperty("--intensity", String(0.3 + (0.7 * Math.abs(b - a)) / Math.max(a, b)));
  },
  formatCost: (components) => components.map(formatTreeCost).join(" → "),
  describeNode: ({ components: [a, b], isSignificant }) => [
    createElement("span", "", differentialStyle.formatCost([a, b])),
    createChangeLabel(isSignificant ? `${b < a ? "-" : "+"}${formatTreeCost(Math.abs(b - a))}` : null, "within noise"),
  ],
};

function renderDiffCards() {
  const { verdict, facts, basis, bars, causes } = diff;
  const sides = bars.map((shares, side) => {
    return createElement("p", "side-bar", createElement("b", "", SIDE_LABELS[side]), createCauseBar(shares, "large"));
  });
  const rows = causes.flatMap(([a, b, change], index) => {
    const name = getCauseName(index);
    const costs = [a, b].map((cost) => createElement("span", "number", cost));
    return a === "0" && b === "0"
      ? []
      : [[createElement("span", `swatch ${name}`, name), ...costs, createChangeLabel(change)]];
  });
  return [
    createCard("From A to B", createElement("b", `verdict colored ${verdict}`, verdict), ...facts.map(createFact)),
    createCard(
      `Causes · ${basis}`,
      ...sides,
      createTable(["cause", ...SIDE_LABELS, "change"], rows),
      createNote("~ marks a change within noise."),
    ),
  ];
}

/** @returns {Layout} */
function buildDiffLayout() {
  const functionIndex = new FunctionIndex(diff.functions);
  const tree = diff.tree && new CallTree(diff.tree, SIDE_LABELS.length, functionIndex);
  return {
    views: [
      createOverview(renderDiffCards, tree, differentialStyle),
      new FunctionsView(diff.functions, functionIndex, diffRenderer),
      createFlameView(tree, differentialStyle),
      ...diff.tables.map((table) => createTableView(table, functionIndex)),
    ],
    caveats: diff.caveats,
  };
}

const diffLayout = buildDiffLayout();
startPage(() => diffLayout);
