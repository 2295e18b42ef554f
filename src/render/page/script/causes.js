// The presentation of causes, kinds and changes. A cause's name is also the CSS class that sets its colours.

/** @import { CauseShares, Diagnosis } from "./types.js" */
import { pageData } from "./data.js";
import { createElement } from "./dom.js";
import { FULL_SHARE } from "./format.js";

/** Smaller shares round to 0%. */
const MIN_NAMED_SHARE = FULL_SHARE / 200;
const MAX_LABELED_CAUSES = 3;

/**
 * Returns `none` for an index past the causes, which stands for cost without a cause.
 * @param {number} causeIndex
 */
export function getCauseName(causeIndex) {
  return pageData.causes[causeIndex]?.[0] ?? "none";
}

/** @param {Diagnosis} diagnosis */
export function getDiagnosisCause([kindIndex]) {
  return getCauseName(pageData.kinds[kindIndex][1]);
}

/**
 * Formats `shares` as `mem 82%, busy 18%`.
 * @param {CauseShares} shares
 * @param {number} [maxCount]
 */
export function formatCauses(shares, maxCount) {
  return pageData.causes
    .map(([name], index) => ({ name, share: shares[index] }))
    .filter(({ share }) => share > MIN_NAMED_SHARE)
    .sort((a, b) => b.share - a.share)
    .slice(0, maxCount)
    .map(({ name, share }) => `${name} ${Math.round((100 * share) / FULL_SHARE)}%`)
    .join(", ");
}

/**
 * Returns a CSS gradient with one segment for each cause.
 * @param {CauseShares} shares
 */
export function formatCauseGradient(shares) {
  let end = 0;
  const stops = shares.flatMap((share, index) => {
    end += (100 * share) / FULL_SHARE;
    return share > 0 ? `var(--${getCauseName(index)}) 0 ${end.toFixed(2)}%` : [];
  });
  return `linear-gradient(to right, ${[...stops, "transparent 0 100%"].join(", ")})`;
}

/**
 * @param {CauseShares} shares
 * @param {string} [className]
 */
export function createCauseBar(shares, className = "") {
  const bar = createElement("span", `bar ${className}`);
  bar.style.backgroundImage = formatCauseGradient(shares);
  return Object.assign(bar, { role: "img", ariaLabel: formatCauses(shares) || "no cause" });
}

/** @param {CauseShares} shares */
export function createLabeledCauseBar(shares) {
  return createElement(
    "span",
    "labeled-bar",
    createCauseBar(shares),
    createElement("span", "", formatCauses(shares, MAX_LABELED_CAUSES)),
  );
}

/**
 * Creates the label `mem miss` for the kind `miss`. Any other `name`, such as a wait reason, is shown as it is.
 * @param {string} name
 */
export function createKindLabel(name) {
  const kind = pageData.kinds.find(([kindName]) => kindName === name);
  const cause = kind ? getCauseName(kind[1]) : "";
  const prefix = cause && cause !== name && createElement("b", "", `${cause} `);
  return createElement("span", `kind ${cause || "unknown"}`, prefix, prefix ? name : createElement("b", "", name));
}

/** @param {Diagnosis} diagnosis */
export function createDiagnosis([kindIndex, confidence, explanation]) {
  const qualifier = confidence !== "high" && createElement("span", "muted", ` · ${confidence} confidence`);
  const reason = createElement("span", "explanation", explanation, qualifier);
  return createElement("span", "diagnosis", createKindLabel(pageData.kinds[kindIndex][0]), " ", reason);
}

/** @param {string} change A signed cost. */
export function getChangeClass(change) {
  return change.startsWith("-") ? "faster" : "slower";
}

/**
 * @param {string | null} change Null if it is not significant.
 * @param {string} [placeholder]
 */
export function createChangeLabel(change, placeholder = "~") {
  return change
    ? createElement("b", `number colored ${getChangeClass(change)}`, change)
    : createElement("span", "number muted", placeholder);
}
