// The call tree as linked nodes.

/** @import { FunctionIndex } from "./function_index.js" */
/** @import { State } from "./state.js" */
/** @import { CodeLink, Name, Share, TreeData } from "./types.js" */
import { createButton } from "./dom.js";
import { FULL_SHARE, createMatcher, getFullName, sumValues } from "./format.js";
import { assignKeys } from "./function_index.js";
import { getToggledIds, toggleExpansion } from "./state.js";

/**
 * @typedef {object} Frame
 * @property {Name} name
 * @property {string} key The value of `fn` in the address.
 * @property {CodeLink | null} link For an inlined function, its hottest instruction.
 * @property {Share} inclusiveShare Exact, even if the tree omits small calls.
 * @property {boolean} isInlined
 * @property {boolean} isStandard
 */

/**
 * @typedef {object} CallNode
 * @property {number} index The preorder index.
 * @property {Frame} frame
 * @property {CallNode | null} parent
 * @property {CallNode[]} children Largest first.
 * @property {Share[]} components The inclusive cost by cause, or by side of a diff.
 * @property {Share} total The sum of `components`.
 * @property {Share} self
 * @property {boolean} isSignificant
 */

export const NO_STACKS_NOTE =
  "The recording has no call stacks. Record it again with this version, without --no-stacks.";
const ALL_FRAMES_ID = "frames";

/**
 * @param {Share[]} sums
 * @param {Share[]} components
 */
export function addComponents(sums, components) {
  components.forEach((share, index) => (sums[index] += share));
}

/**
 * Returns `components` as shares of their sum.
 * @param {Share[]} components
 */
export function normalizeComponents(components) {
  const total = sumValues(components) || 1;
  return components.map((share) => (FULL_SHARE * share) / total);
}

export class CallTree {
  #data;
  #functionIndex;
  /** @type {CallNode[] | undefined} */
  #nodes;

  /**
   * @param {TreeData} data
   * @param {number} componentCount
   * @param {FunctionIndex} functionIndex
   */
  constructor(data, componentCount, functionIndex) {
    const keys = assignKeys(data.frames.map(([name]) => name));
    this.#data = data;
    this.#functionIndex = functionIndex;
    this.componentCount = componentCount;
    this.note = data.note;
    /** @type {Frame[]} */
    this.frames = data.frames.map(([name, link, inclusiveShare, isInlined, isStandard], index) => {
      return { name, key: keys[index], link, inclusiveShare, isInlined, isStandard };
    });
  }

  /** The nodes in preorder. The first is the root. */
  get nodes() {
    return (this.#nodes ??= this.#buildNodes());
  }

  #buildNodes() {
    /** @type {CallNode[]} */
    const path = [];
    const nodes = this.#data.nodes.map(([depth, frameIndex, flag, ...pairs], index) => {
      const components = new Array(this.componentCount).fill(0);
      for (let offset = 0; offset < pairs.length; offset += 2) components[pairs[offset]] = pairs[offset + 1];
      const [frame, parent, self] = [this.frames[frameIndex], path[depth - 1] ?? null, sumValues(components)];
      path[depth] = { index, frame, parent, children: [], components, total: 0, self, isSignificant: flag === 1 };
      parent?.children.push(path[depth]);
      return path[depth];
    });
    for (const node of nodes.toReversed()) {
      node.total = sumValues(node.components);
      node.children.sort((a, b) => b.total - a.total);
      if (node.parent) addComponents(node.parent.components, node.components);
    }
    return nodes;
  }

  /** @param {string} query */
  findFrames(query) {
    const isMatch = createMatcher(query);
    return new Set(query.trim() ? this.frames.slice(1).filter((frame) => isMatch(getFullName(frame.name))) : []);
  }

  /**
   * Returns the outermost nodes of `frames`, so that recursion counts once.
   * @param {Set<Frame>} frames
   */
  findOutermostNodes(frames) {
    const isCovered = new Uint8Array(this.nodes.length);
    return this.nodes.filter(({ index, frame, parent }) => {
      const isNested = parent && isCovered[parent.index];
      isCovered[index] = Number(isNested || frames.has(frame));
      return isCovered[index] && !isNested;
    });
  }

  /**
   * Returns the state that shows the code of `node`, or null if the page has none.
   * @param {CallNode} node
   * @returns {Partial<State> | null}
   */
  resolveListing(node) {
    let host = node;
    while (host.frame.isInlined && host.parent) host = host.parent;
    const isInHost = !host.frame.link || host.frame.link[0] === node.frame.link?.[0];
    return this.#functionIndex.resolveLink(isInHost ? node.frame.link : host.frame.link);
  }
}

/**
 * Returns a function that skips the standard-library frames that only call one other frame, unless the address asks
 * for all frames. The frames in `keptFrames` are never skipped.
 * @param {Set<Frame>} keptFrames
 */
export function createWrapperSkipper(keptFrames) {
  const showsAllFrames = getToggledIds().has(ALL_FRAMES_ID);
  const isWrapper = (/** @type {CallNode} */ { frame, self, children }) =>
    frame.isStandard && self === 0 && children.length === 1 && !keptFrames.has(frame);
  return (/** @type {CallNode} */ start) => {
    let node = start;
    while (!showsAllFrames && isWrapper(node)) [node] = node.children;
    return node;
  };
}

export function createWrapperToggle() {
  const text = `${getToggledIds().has(ALL_FRAMES_ID) ? "Hide" : "Show"} library wrappers`;
  return createButton("wrappers", text, () => toggleExpansion(ALL_FRAMES_ID));
}
