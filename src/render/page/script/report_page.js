// The entry point of the `show` page.

/** @import { FlameStyle } from "./flame_graph.js" */
/** @import { KeyGroup, Layout } from "./shell.js" */
/** @import { ReportContent, Scope } from "./types.js" */
import { CallTree, normalizeComponents } from "./call_tree.js";
import { formatCauseGradient, formatCauses, getCauseName } from "./causes.js";
import { pageData } from "./data.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { createFlameView } from "./flame_graph.js";
import { formatShare, sumValues } from "./format.js";
import { FunctionIndex } from "./function_index.js";
import { FunctionsView } from "./functions_view.js";
import { createOverview } from "./overview.js";
import { createCausesCard, createFindingsCard } from "./report_cards.js";
import { createReportRenderer } from "./report_listing.js";
import { startPage } from "./shell.js";
import { createLink, getState, pushState } from "./state.js";
import { createTableView } from "./table_view.js";
import { buildPhaseChanges, createTimelineCard } from "./timeline.js";
import { createCallTreeView, createCallersView } from "./tree_views.js";

const report = /** @type {ReportContent} */ (pageData.content);
/** The empty name stands for the whole run. */
const phaseNames = ["", ...report.phases.map(({ name }) => name).filter(Boolean)];
const phaseSelect = /** @type {HTMLSelectElement} */ (getElement("phase"));
/** @type {Map<string, Layout>} */
const layoutsByPhase = new Map();

/**
 * @param {Scope} scope
 * @returns {FlameStyle}
 */
function createCauseStyle({ causes }) {
  return {
    title: "Flame graph · coloured by largest cause",
    renderLegend: () =>
      pageData.causes.map(([name], index) => causes[index] > 0 && createElement("span", `swatch ${name}`, name)),
    paintFrame(element, { components }) {
      element.classList.add(getCauseName(components.indexOf(Math.max(...components))));
      element.style.backgroundImage = formatCauseGradient(normalizeComponents(components));
    },
    formatCost: (components) => formatShare(sumValues(components)),
    describeNode: ({ frame, total, self, components }) => [
      createElement("span", "", `total ${formatShare(total)}, self ${formatShare(self)}`),
      createElement("span", "", formatCauses(normalizeComponents(components))),
      frame.inclusiveShare > 0 &&
        createLink({ view: "callers", fn: frame.key, row: "", cold: "", q: "" }, "", "Callers"),
    ],
  };
}

/** @param {number} step */
function movePhase(step) {
  const index = (phaseNames.indexOf(getState().phase) + step) % phaseNames.length;
  pushState(buildPhaseChanges(phaseNames.at(index) ?? ""), "phase");
}

/**
 * @param {string} phase
 * @returns {Layout}
 */
function buildLayout(phase) {
  const phaseScope = phase
    ? (report.phases.find(({ name }) => name === phase)?.scope ?? "it has no such phase")
    : report.wholeRun;
  const scope = typeof phaseScope === "string" ? report.wholeRun : phaseScope;
  const functionIndex = new FunctionIndex(scope.functions);
  const tree = scope.tree && new CallTree(scope.tree, pageData.causes.length + 1, functionIndex);
  const flameStyle = createCauseStyle(scope);
  const renderCards = () => [
    createFindingsCard(scope, functionIndex),
    createCausesCard(scope),
    createTimelineCard(report, phase),
  ];
  const fallbackCaveat = `this is the whole run, as the page has no analysis of phase “${phase}”: ${phaseScope}`;
  /** @type {KeyGroup} */
  const phaseKeys = { description: "phase", actions: { "[": () => movePhase(-1), "]": () => movePhase(1) } };
  return {
    views: [
      createOverview(renderCards, tree, flameStyle),
      new FunctionsView(scope.functions, functionIndex, createReportRenderer(tree)),
      createFlameView(tree, flameStyle),
      createCallTreeView(tree),
      createCallersView(tree),
      ...scope.tables.map((table) => createTableView(table, functionIndex)),
    ],
    caveats: typeof phaseScope === "string" ? [fallbackCaveat, ...scope.caveats] : scope.caveats,
    keys: report.phases.length > 0 ? [phaseKeys] : [],
  };
}

setChildren(
  phaseSelect,
  phaseNames.map((name) => new Option(name ? `Phase: ${name}` : "Whole run", name)),
);
phaseSelect.hidden = report.phases.length === 0;
phaseSelect.onchange = () => pushState(buildPhaseChanges(phaseSelect.value));
startPage(({ phase }) => {
  const layout = layoutsByPhase.get(phase) ?? buildLayout(phase);
  layoutsByPhase.set(phase, layout);
  phaseSelect.value = phaseNames.includes(phase) ? phase : "";
  return layout;
});
