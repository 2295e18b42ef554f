// The types of the embedded data, which the Rust files of the parent directory write. This module has no code.

/** @typedef {number} Share A fraction in parts per million. */
/** @typedef {Share[]} CauseShares One share for each element of `PageData.causes`. */
/** @typedef {string | [full: string, folded: string]} Name A function name, and its folded form if it is long. */
/** @typedef {[functionIndex: number, rowId: string | null]} CodeLink */
/** @typedef {[label: string, text: string]} Fact */
/** @typedef {[kindIndex: number, confidence: string, explanation: string]} Diagnosis */
/** @typedef {[location: string, text: string]} SourceText */

/**
 * @template Content
 * @typedef {object} PageData
 * @property {string} title
 * @property {string[]} environment The CPU, device and date.
 * @property {[name: string, description: string][]} causes
 * @property {[name: string, causeIndex: number][]} kinds
 * @property {Content} content
 */

/**
 * A function. `full` is the unfolded listing, or the limit that excludes it, or null if `folded` has no cold code.
 * @template Summary, Line
 * @typedef {[name: Name, library: string, summary: Summary, folded: Line[], full: Line[] | "size" | "length" | null]} Entry
 */

/**
 * @template Summary, Line
 * @typedef {{entries: Entry<Summary, Line>[], omittedCount: number}} FunctionTable
 */

/**
 * @typedef {{text: string} | {number: string} | {share: Share} | {code: string} | {kind: string}
 *   | {change: string | null} | {causes: CauseShares} | {function: [Name, CodeLink | null]}
 *   | {source: SourceText} | {stack: [frames: Name[], userIndex: number]} | {indented: [depth: number, string]}} Cell
 */

/**
 * @typedef {object} TableData
 * @property {string} id The value of `view` in the address.
 * @property {string} title
 * @property {string} description Or, if `rows` is empty, the reason for that.
 * @property {string[]} columns
 * @property {Cell[][]} rows
 * @property {number} omittedCount
 */

/**
 * @typedef {object} TreeData
 * @property {[name: Name, link: CodeLink | null, inclusive: Share, isInlined: boolean, isStandard: boolean][]} frames
 * @property {number[][]} nodes In preorder: depth, frame index, 1 for a significant change, and then the node's own
 *   cost as pairs of component index and share. A component is a cause, or a side of a diff.
 * @property {string | null} note
 */

/** @typedef {[share: Share, causes: CauseShares]} ReportSummary */
/** @typedef {["c", arrows: string, address: string, text: string, share?: Share, diagnosis?: Diagnosis]} ReportCode */
/** @typedef {ReportCode | ["s", arrows: string, SourceText] | ["f" | "g", arrows: string, text: string, Share]} ReportLine */

/**
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} confidence
 * @property {string} impact
 * @property {Name} function
 * @property {CodeLink | null} link
 * @property {SourceText | null} source
 * @property {string} explanation
 * @property {string} advice
 */

/**
 * The analysis of the whole run or of one phase.
 * @typedef {object} Scope
 * @property {Fact[]} facts
 * @property {string[]} caveats
 * @property {string} basis
 * @property {CauseShares} causes
 * @property {Share[]} kinds
 * @property {Finding[]} findings
 * @property {TreeData | null} tree
 * @property {TableData[]} tables
 * @property {FunctionTable<ReportSummary, ReportLine>} functions
 */

/** @typedef {[phase: string, seconds: number, busyCpus: number, causes: CauseShares]} TimelineInterval */

/**
 * @typedef {object} Phase
 * @property {string} name Empty for the time outside every phase.
 * @property {string[]} figures Wall, CPU and off-CPU time, and average and peak busy CPUs.
 * @property {CauseShares} causes
 * @property {Scope | string} scope Or the reason for having none.
 */

/** @typedef {{wholeRun: Scope, phases: Phase[], omittedPhaseCount: number, timeline: TimelineInterval[]}} ReportContent */

/** @typedef {[a: string, b: string, significantChange: string | null]} Costs */
/** @typedef {[costs: Costs, causes: (CauseShares | null)[]]} DiffSummary */
/** @typedef {[address: string, text: string, attribution: [cost: string, heat: Share, Diagnosis] | null]} DiffSide */
/** @typedef {["c", (DiffSide | null)[], change: string | null] | ["s", (SourceText | null)[]] | ["f", string]} DiffLine */

/**
 * @typedef {object} DiffContent
 * @property {string} verdict
 * @property {Fact[]} facts
 * @property {string[]} caveats
 * @property {string} basis
 * @property {CauseShares[]} bars Each side's causes, as shares of the larger side.
 * @property {Costs[]} causes
 * @property {TreeData | null} tree
 * @property {[value: number, isTime: boolean]} treeScale The cost that a share of 100% stands for in `tree`.
 * @property {TableData[]} tables
 * @property {FunctionTable<DiffSummary, DiffLine>} functions
 */

export {};
