// The listing of one function in a report.

/** @import { CallTree } from "./call_tree.js" */
/** @import { ListingRenderer } from "./functions_view.js" */
/** @import { ReportCode, ReportLine, ReportSummary, Share } from "./types.js" */
import { createCauseBar, createDiagnosis, formatCauses, getDiagnosisCause } from "./causes.js";
import { createElement, createSvgElement } from "./dom.js";
import { formatShare } from "./format.js";
import { createSourceText } from "./function_index.js";
import { createLink } from "./state.js";

/** The fraction of its function's cost from which an instruction is hot. */
const MIN_HOT_FRACTION = 0.04;
const LANE_WIDTH_PX = 9;
/**
 * The path of each box-drawing character, from the middle of the row's first text line. Downward strokes are longer
 * than any row, which clips them.
 * @type {Record<string, string>}
 */
const GLYPH_PATHS = {
  "│": "m0-10v999",
  "─": "m-4.5 0h9",
  "┌": "m0 999v-995q0-4 4.5-4",
  "└": "m0-10v6q0 4 4.5 4",
  "├": "h4.5m-4.5-10v999",
  "┬": "v999m-4.5-999h9",
  "┴": "v-10m-4.5 10h9",
  "┼": "m0-10v999m-4.5-989h9",
  "▸": "m-4.5 0h8m-3.5-3l3.5 3-3.5 3",
};

/** @param {string} glyphs */
function createArrows(glyphs) {
  const paths = [...glyphs].map(
    (glyph, lane) => GLYPH_PATHS[glyph] && `M${(lane + 0.5) * LANE_WIDTH_PX} 10${GLYPH_PATHS[glyph]}`,
  );
  const d = paths.join("");
  return d && createSvgElement("svg", { class: "arrows", "aria-hidden": "true" }, createSvgElement("path", { d }));
}

/**
 * @param {ReportCode} line
 * @param {Share} minHotShare
 * @param {Share} maxShare
 */
function renderInstruction([, arrows, address, text, share = 0, diagnosis], minHotShare, maxShare) {
  const row = createElement(
    "div",
    diagnosis ? `sampled ${getDiagnosisCause(diagnosis)}` : "",
    diagnosis && createElement("span", "number cost", formatShare(share)),
    createElement("span", "address", address),
    createArrows(arrows),
    createElement("span", "instruction", text),
    diagnosis && createDiagnosis(diagnosis),
  );
  row.classList.toggle("marked", share >= minHotShare);
  if (diagnosis) row.style.setProperty("--heat", `${(100 * share) / maxShare}%`);
  Object.assign(row.dataset, { row: address, heat: share });
  return row;
}

/**
 * @param {ReportSummary} summary
 * @param {ReportLine[]} lines
 */
function renderReportListing([functionShare], lines) {
  const instructions = lines.filter((line) => line[0] === "c");
  const maxShare = Math.max(1, ...instructions.map(([, , , , share = 0]) => share));
  const minHotShare = Math.min(maxShare, MIN_HOT_FRACTION * functionShare);
  const rows = lines.map((line) => {
    if (line[0] === "c") return renderInstruction(line, minHotShare, maxShare);
    if (line[0] === "s") return createElement("div", "", createArrows(line[1]), createSourceText(line[2]));
    const [tag, arrows, text, share] = line;
    const cost = share > 0 && createElement("span", "number cost", formatShare(share));
    return createElement(
      "div",
      tag === "f" ? "fold" : "gap",
      cost,
      createArrows(arrows),
      createElement("span", "source", text),
    );
  });
  const listing = createElement("div", "listing report-listing", ...rows);
  listing.style.setProperty("--arrows-width", `${(lines[0]?.[1].length ?? 0) * LANE_WIDTH_PX}px`);
  listing.style.setProperty("--address-width", `${instructions.at(-1)?.[2].length ?? 0}ch`);
  return listing;
}

/**
 * @param {CallTree | null} tree
 * @returns {ListingRenderer<ReportSummary, ReportLine>}
 */
export function createReportRenderer(tree) {
  return {
    markedRowName: "hot instruction",
    renderOption: ([share, causes]) => [createElement("span", "number", formatShare(share)), createCauseBar(causes)],
    renderSummary: ([share, causes], key) => [
      createElement("b", "", formatShare(share)),
      createElement("span", "", formatCauses(causes)),
      tree?.frames.some((frame) => frame.key === key) && createLink({ view: "callers", fn: key, q: "" }, "", "Callers"),
    ],
    renderListing: renderReportListing,
  };
}
