// The listings of one function in both sides of a diff.

/** @import { ListingRenderer } from "./functions_view.js" */
/** @import { DiffLine, DiffSide, DiffSummary } from "./types.js" */
import {
  createCauseBar,
  createChangeLabel,
  createDiagnosis,
  formatCauses,
  getChangeClass,
  getDiagnosisCause,
} from "./causes.js";
import { createElement } from "./dom.js";
import { FULL_SHARE } from "./format.js";
import { createSourceText } from "./function_index.js";

export const SIDE_LABELS = ["A", "B"];

/** @param {DiffSide | null} side */
function renderSide(side) {
  if (!side) return createElement("div", "side absent");
  const [address, text, attribution] = side;
  const code = [createElement("span", "address", address), createElement("span", "instruction", text)];
  if (!attribution) return createElement("div", "side", ...code);
  const [cost, heat, diagnosis] = attribution;
  const element = createElement(
    "div",
    `side sampled ${getDiagnosisCause(diagnosis)}`,
    createElement("span", "number cost", cost),
    ...code,
    createDiagnosis(diagnosis),
  );
  element.style.setProperty("--heat", `${(100 * heat) / FULL_SHARE}%`);
  return element;
}

/**
 * A row with the class `identical` shows only B where the sides are stacked.
 * @param {DiffLine} line
 */
function renderDiffLine(line) {
  if (line[0] === "f") return createElement("div", "fold", createElement("span", "source", line[1]));
  if (line[0] === "s") {
    const sides = line[1].map((source) => createElement("div", "side", source && createSourceText(source)));
    return createElement("div", String(line[1][0]) === String(line[1][1]) ? "identical" : "", ...sides);
  }
  const [, [a, b], change] = line;
  const row = createElement(
    "div",
    change ? `marked ${getChangeClass(change)}` : "",
    renderSide(a),
    renderSide(b),
    change && createChangeLabel(change),
  );
  row.classList.toggle("identical", a?.[1] === b?.[1] && !a?.[2] && !b?.[2]);
  const heat = Math.max(a?.[2]?.[1] ?? 0, b?.[2]?.[1] ?? 0);
  Object.assign(row.dataset, { row: b ? b[0] : `a-${a?.[0]}`, heat: change ? FULL_SHARE + heat : heat });
  return row;
}

/** @type {ListingRenderer<DiffSummary, DiffLine>} */
export const diffRenderer = {
  markedRowName: "changed instruction",
  renderOption: ([[, , change], [a, b]]) => [createChangeLabel(change), createCauseBar(b ?? a ?? [])],
  renderSummary: ([[a, b, change]]) => [
    createElement("b", "", `${a} → ${b}`),
    createChangeLabel(change, "within noise"),
  ],
  renderListing([, causes], lines) {
    const titles = causes.map((shares, side) => {
      return createElement(
        "p",
        "",
        createElement("b", "", `${SIDE_LABELS[side]} `),
        shares ? formatCauses(shares) : "no samples",
      );
    });
    const listing = createElement(
      "div",
      "listing diff-listing",
      createElement("div", "titles", ...titles),
      ...lines.map(renderDiffLine),
    );
    const addresses = lines.flatMap((line) => (line[0] === "c" ? line[1].map((side) => side?.[0] ?? "") : []));
    listing.style.setProperty("--address-width", `${Math.max(0, ...addresses.map(({ length }) => length))}ch`);
    return listing;
  },
};
