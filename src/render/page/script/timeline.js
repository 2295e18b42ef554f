// The chart of busy CPUs over time, and the table of phases.

/** @import { State } from "./state.js" */
/** @import { ReportContent, TimelineInterval } from "./types.js" */
import { createLabeledCauseBar, formatCauses, getCauseName } from "./causes.js";
import { createCard, createElement, createNote, createSvgElement } from "./dom.js";
import { FULL_SHARE, formatAmount, formatCount, sumValues } from "./format.js";
import { createLink, limitItems, pushState } from "./state.js";
import { createTable } from "./table_view.js";

const INITIAL_PHASE_COUNT = 8;
/** CPU time is measured with some error, so the axis ignores this excess over a whole number of CPUs. */
const AXIS_TOLERANCE = 0.15;
const TIMELINE_HELP = "Light grey is CPU time without a cause.";

/**
 * Returns the state changes that select `phase`. Tree node indexes are valid in only one phase.
 * @param {string} phase Empty for the whole run.
 * @returns {Partial<State>}
 */
export function buildPhaseChanges(phase) {
  return { phase, zoom: "", open: "" };
}

/** @param {number} seconds */
function formatSeconds(seconds) {
  return formatAmount(seconds * 1e9, true);
}

/**
 * Creates a column whose height is the number of busy CPUs, divided by cause.
 * @param {TimelineInterval} interval
 * @param {number} x
 * @param {number} maxCpus
 */
function createTimelineColumn([, width, busyCpus, causes], x, maxCpus) {
  let y = maxCpus;
  const segments = [...causes, FULL_SHARE - sumValues(causes)].flatMap((share, index) => {
    const height = (busyCpus * share) / FULL_SHARE;
    y -= height;
    return height > 0 ? createSvgElement("rect", { x, y, width, height, class: getCauseName(index) }) : [];
  });
  return createSvgElement("g", {}, createSvgElement("rect", { x, y: 0, width, height: maxCpus }), ...segments);
}

/** @param {TimelineInterval[]} timeline */
function createPhaseBands(timeline) {
  /** @type {{phase: string, seconds: number}[]} */
  const bands = [];
  for (const [phase, seconds] of timeline) {
    if (bands.at(-1)?.phase !== phase) bands.push({ phase, seconds: 0 });
    bands[bands.length - 1].seconds += seconds;
  }
  const totalSeconds = sumValues(bands.map(({ seconds }) => seconds));
  const labels = bands.map(({ phase, seconds }) => {
    const label = createElement("span", "", phase);
    label.style.width = `${(100 * seconds) / totalSeconds}%`;
    return label;
  });
  return createElement("div", "bands", ...labels);
}

/**
 * @param {ReportContent} content
 * @param {string} selectedPhase
 */
function createTimelineChart({ timeline, phases }, selectedPhase) {
  const maxCpus = Math.max(1, Math.ceil(Math.max(...timeline.map(([, , busyCpus]) => busyCpus)) - AXIS_TOLERANCE));
  const readout = createNote(TIMELINE_HELP);
  let end = 0;
  const columns = timeline.map((interval) => {
    const [[phase, seconds, busyCpus, causes], start] = [interval, end];
    const column = createTimelineColumn(interval, start, maxCpus);
    const parts = [formatSeconds(start), phase, `${busyCpus.toFixed(2)} CPUs`, formatCauses(causes)];
    column.classList.toggle("dimmed", selectedPhase !== "" && phase !== selectedPhase);
    column.onpointerenter = () => (readout.textContent = parts.filter(Boolean).join(" · "));
    if (phase && phases.some(({ name }) => name === phase)) {
      column.classList.add("selectable");
      column.onclick = () => pushState(buildPhaseChanges(phase === selectedPhase ? "" : phase));
    }
    end += seconds;
    return column;
  });
  const attributes = {
    viewBox: `0 0 ${end} ${maxCpus}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "Busy CPUs over time",
  };
  const plot = createSvgElement("svg", attributes, ...columns);
  plot.onpointerleave = () => (readout.textContent = TIMELINE_HELP);
  const ticks = [0, end / 2, end].map((seconds) => createElement("span", "", formatSeconds(seconds)));
  const chart = createElement(
    "div",
    "timeline",
    phases.length > 0 && createPhaseBands(timeline),
    createElement("span", "y-axis", String(maxCpus)),
    plot,
    createElement("div", "x-axis", ...ticks),
  );
  return [chart, readout];
}

/**
 * @param {ReportContent} content
 * @param {string} selectedPhase
 */
function createPhaseTable({ phases, omittedPhaseCount }, selectedPhase) {
  const [visiblePhases, expandButton] = limitItems("phases", phases, INITIAL_PHASE_COUNT);
  const rows = visiblePhases.map(({ name, figures, causes }) => {
    const isSelected = name !== "" && name === selectedPhase;
    const link = name
      ? createLink(buildPhaseChanges(isSelected ? "" : name), "", name)
      : createElement("span", "", "(no phase)");
    link.ariaCurrent = isSelected ? "true" : null;
    return [link, ...figures.map((text) => createElement("span", "number", text)), createLabeledCauseBar(causes)];
  });
  return [
    createTable(["phase", "wall", "CPU", "off-CPU", "avg busy", "peak", "causes"], rows),
    expandButton,
    omittedPhaseCount > 0 &&
      createNote(`${formatCount(omittedPhaseCount, "smaller phase")} omitted; show --phases lists all.`),
  ];
}

/**
 * @param {ReportContent} content
 * @param {string} selectedPhase
 */
export function createTimelineCard(content, selectedPhase) {
  const phaseTable = content.phases.length > 0 ? createPhaseTable(content, selectedPhase) : [];
  return (
    content.timeline.length > 0 &&
    createCard("Busy CPUs", ...createTimelineChart(content, selectedPhase), ...phaseTable)
  );
}
