// The findings and causes cards of a report.

/** @import { FunctionIndex } from "./function_index.js" */
/** @import { Finding, Scope } from "./types.js" */
import { createCauseBar, createKindLabel } from "./causes.js";
import { pageData } from "./data.js";
import { createCard, createElement, createNote } from "./dom.js";
import { FULL_SHARE, formatShare, getFoldedName } from "./format.js";
import { createSourceText } from "./function_index.js";
import { createFact } from "./shell.js";
import { createLink, limitItems } from "./state.js";

const INITIAL_FINDING_COUNT = 3;
/** A cause's line omits kinds with a smaller share. */
const MIN_KIND_SHARE = FULL_SHARE / 200;

/**
 * @param {Finding} finding
 * @param {FunctionIndex} functionIndex
 */
function renderFinding(finding, functionIndex) {
  const { kind, confidence, impact, link, source, explanation, advice } = finding;
  const isWait = !pageData.kinds.some(([name]) => name === kind);
  return createElement(
    "li",
    "",
    createElement(
      "p",
      "summary",
      createKindLabel(kind),
      isWait
        ? createLink({ view: "waits", q: kind }, "code", getFoldedName(finding.function))
        : functionIndex.createFunctionLink(finding.function, link),
      createElement("b", "impact", impact),
    ),
    source && createElement("p", "", createSourceText(source)),
    createElement("p", "", explanation, createElement("span", "muted", ` · ${confidence} confidence`)),
    createElement("p", "", createElement("b", "", "Fix: "), advice),
  );
}

/**
 * @param {Scope} scope
 * @param {FunctionIndex} functionIndex
 */
export function createFindingsCard({ findings }, functionIndex) {
  if (findings.length === 0) return createCard("Findings", createNote("No stall or wait is large enough to report."));
  const [visibleFindings, expandButton] = limitItems("findings", findings, INITIAL_FINDING_COUNT);
  const items = visibleFindings.map((finding) => renderFinding(finding, functionIndex));
  return createCard("Findings", createElement("ol", "findings", ...items), expandButton);
}

/**
 * @param {Scope} scope
 * @param {number} causeIndex
 */
function renderCause({ causes, kinds }, causeIndex) {
  const [name, description] = pageData.causes[causeIndex];
  const kindNames = pageData.kinds
    .map(([kind, kindCause], index) => ({ kind, share: kindCause === causeIndex ? kinds[index] : 0 }))
    .filter(({ share }) => share >= MIN_KIND_SHARE)
    .sort((a, b) => b.share - a.share)
    .map(({ kind, share }) => `${kind} ${formatShare(share)}`);
  return [
    createElement("span", `swatch ${name}`, name),
    createElement("b", "number", formatShare(causes[causeIndex])),
    createElement("span", "muted", description, kindNames.length > 1 && ` (${kindNames.join(", ")})`),
  ];
}

/** @param {Scope} scope */
export function createCausesCard(scope) {
  const { causes, basis, facts } = scope;
  const causeIndexes = [...causes.keys()].filter((index) => causes[index] > 0).sort((a, b) => causes[b] - causes[a]);
  return createCard(
    `Causes · ${basis}`,
    createCauseBar(causes, "large"),
    createElement("div", "causes", ...causeIndexes.flatMap((index) => renderCause(scope, index))),
    ...facts.map(createFact),
  );
}
