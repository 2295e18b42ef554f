// A flame graph with its root at the top.

/** @import { CallNode, CallTree, Frame } from "./call_tree.js" */
/** @import { Child } from "./dom.js" */
/** @import { View } from "./shell.js" */
/** @import { State } from "./state.js" */
import { NO_STACKS_NOTE, addComponents, createWrapperSkipper, createWrapperToggle } from "./call_tree.js";
import { createButton, createCard, createChangeDetector, createElement, createNote, setChildren } from "./dom.js";
import { formatCount, getFoldedName, getFullName } from "./format.js";
import { showStatus } from "./shell.js";
import { createLink, getState, pushState } from "./state.js";

/**
 * @typedef {object} FlameStyle
 * @property {string} title
 * @property {() => Child[]} renderLegend
 * @property {(element: HTMLElement, node: CallNode) => void} paintFrame
 * @property {(components: number[]) => string} formatCost
 * @property {(node: CallNode) => Child[]} describeNode
 */

/** @typedef {{node: CallNode, level: number, left: number, width: number}} FlameBox In fractions of the graph's width. */

const LEVEL_HEIGHT_PX = 22;
const MIN_BOX_WIDTH = 0.002;
const CHARACTER_WIDTH_PX = 7.2;
const MIN_LABEL_LENGTH = 4;
/** Bounds the rendering time. The widest boxes are kept. */
const MAX_BOX_COUNT = 1500;

/**
 * Lays out `zoomed` at full width, below its ancestors and above its descendants.
 * @param {CallNode} zoomed
 * @param {(node: CallNode) => CallNode} skipWrappers
 */
function layOutBoxes(zoomed, skipWrappers) {
  const path = [zoomed];
  for (let node = zoomed.parent; node; node = node.parent) {
    if (skipWrappers(node) === node) path.push(node);
  }
  /** @type {FlameBox[]} */
  const boxes = path.reverse().map((node, level) => ({ node, level, left: 0, width: 1 }));
  for (let index = boxes.length - 1; index < boxes.length; index++) {
    const { node, level } = boxes[index];
    let { left } = boxes[index];
    for (const child of node.children) {
      const width = child.total / zoomed.total;
      if (!(width >= MIN_BOX_WIDTH)) break;
      boxes.push({ node: skipWrappers(child), level: level + 1, left, width });
      left += width;
    }
  }
  // The sort is stable, so a box stays after its parent.
  return boxes.sort((a, b) => b.width - a.width).slice(0, path.length + MAX_BOX_COUNT);
}

/**
 * Drops leading scopes of `name` until it has at most `maxLength` characters, as the last ones tell boxes apart.
 * @param {string} name
 * @param {number} maxLength
 */
function formatBoxLabel(name, maxLength) {
  if (maxLength < Math.min(MIN_LABEL_LENGTH, name.length)) return "";
  const leadingScope = /^…?(\w+|\{anon\})::/;
  let label = name;
  while (label.length > maxLength && leadingScope.test(label)) label = label.replace(leadingScope, "");
  return label;
}

export class FlameGraph {
  #tree;
  #style;
  #toolbar = createElement("div", "controls");
  #graph = Object.assign(createElement("div", "flame"), { id: "flame", role: "group", tabIndex: 0 });
  #details = Object.assign(createElement("div", "flame-details"), { ariaLive: "polite" });
  #hasChanged = createChangeDetector();
  #widthPx = 0;

  /**
   * @param {CallTree} tree
   * @param {FlameStyle} style
   */
  constructor(tree, style) {
    const graph = this.#graph;
    const help =
      "Click a frame to zoom, and again for its listing. In the graph, arrow keys zoom, Enter opens the listing and Escape resets.";
    this.#tree = tree;
    this.#style = style;
    this.element = createCard(
      style.title,
      this.#toolbar,
      graph,
      this.#details,
      createNote(help, tree.note && ` ${tree.note}`),
    );
    graph.ariaLabel = style.title;
    graph.onclick = (event) => this.#activateNode(this.#findEventNode(event));
    graph.onpointerover = (event) => this.#renderDetails(this.#findEventNode(event) ?? this.#getZoomedNode());
    graph.onpointerleave = () => this.#renderDetails(this.#getZoomedNode());
    addEventListener("resize", () => graph.isConnected && this.update(getState()));
    graph.onkeydown = (event) => this.#handleKey(event);
  }

  /** @param {State} state */
  update({ zoom, q, open }) {
    this.#widthPx = this.#graph.clientWidth;
    if (!this.#hasChanged(zoom, q, open, this.#widthPx)) return;
    const [zoomed, matches] = [this.#getZoomedNode(), this.#tree.findFrames(q)];
    const boxes = layOutBoxes(zoomed, createWrapperSkipper(matches));
    this.#graph.style.height = `${LEVEL_HEIGHT_PX * (1 + Math.max(...boxes.map(({ level }) => level)))}px`;
    this.#graph.classList.toggle("searching", Boolean(q.trim()));
    setChildren(
      this.#graph,
      boxes.map((box) => this.#renderBox(box, box.node === zoomed, matches)),
    );
    setChildren(this.#toolbar, [
      createElement("span", "legend", ...this.#style.renderLegend()),
      q.trim() && createElement("b", "matches", this.#describeMatches(matches)),
      zoomed.parent && createButton("reset-zoom", "Reset zoom", () => pushState({ zoom: "" })),
      createWrapperToggle(),
    ]);
    this.#renderDetails(zoomed);
  }

  #getZoomedNode() {
    return this.#tree.nodes[Number(getState().zoom)] ?? this.#tree.nodes[0];
  }

  /** @param {Event} event */
  #findEventNode({ target }) {
    return this.#tree.nodes[Number(/** @type {HTMLElement} */ (target).dataset.node)];
  }

  /**
   * @param {FlameBox} box
   * @param {boolean} isZoomed
   * @param {Set<Frame>} matches
   */
  #renderBox({ node, level, left, width }, isZoomed, matches) {
    const label = formatBoxLabel(getFoldedName(node.frame.name), (width * this.#widthPx) / CHARACTER_WIDTH_PX);
    const element = createElement("div", matches.has(node.frame) ? "match" : "", label);
    element.style.cssText = `top:${level * LEVEL_HEIGHT_PX}px;left:${100 * left}%;width:${100 * width}%`;
    element.dataset.node = String(node.index);
    element.classList.toggle("inlined", node.frame.isInlined);
    if (isZoomed && node.parent) element.ariaCurrent = "true";
    this.#style.paintFrame(element, node);
    return element;
  }

  /** @param {Set<Frame>} matches */
  #describeMatches(matches) {
    if (matches.size === 0) return "No function matches";
    const components = new Array(this.#tree.componentCount).fill(0);
    for (const node of this.#tree.findOutermostNodes(matches)) addComponents(components, node.components);
    return `${formatCount(matches.size, "matching function")}: ${this.#style.formatCost(components)}`;
  }

  /** @param {CallNode} node */
  #renderDetails(node) {
    const listing = this.#tree.resolveListing(node);
    setChildren(this.#details, [
      createElement("b", "code", getFullName(node.frame.name)),
      node.frame.isInlined && createElement("span", "muted", "inlined"),
      ...this.#style.describeNode(node),
      listing && createLink(listing, "", "Listing"),
    ]);
  }

  /** @param {CallNode | undefined} node */
  #activateNode(node) {
    if (node !== this.#getZoomedNode()) return this.#zoomToNode(node);
    const listing = this.#tree.resolveListing(node);
    return listing
      ? pushState(listing)
      : showStatus("This frame has no listing: the page has no samples in its own code.");
  }

  /**
   * @param {CallNode | null | undefined} node
   * @param {string} [historyGroup]
   */
  #zoomToNode(node, historyGroup) {
    if (node) pushState({ zoom: node.parent ? String(node.index) : "" }, historyGroup);
  }

  /** @param {KeyboardEvent} event */
  #handleKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const zoomed = this.#getZoomedNode();
    if (event.key === "Enter") this.#activateNode(zoomed);
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const skipWrappers = createWrapperSkipper(this.#tree.findFrames(getState().q));
    let { parent } = zoomed;
    while (parent && skipWrappers(parent) !== parent) ({ parent } = parent);
    const siblings = parent?.children.map(skipWrappers) ?? [];
    const target = {
      ArrowUp: parent,
      ArrowDown: zoomed.children.map(skipWrappers)[0],
      ArrowLeft: siblings[siblings.indexOf(zoomed) - 1],
      ArrowRight: siblings[siblings.indexOf(zoomed) + 1],
    }[event.key];
    if (!target) return showStatus("There is no frame in that direction.");
    this.#zoomToNode(target, "zoom");
    return this.#graph.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }
}

/**
 * @param {CallTree | null} tree
 * @param {FlameStyle} style
 * @returns {View}
 */
export function createFlameView(tree, style) {
  const graph = tree && new FlameGraph(tree, style);
  return {
    id: "flame",
    title: "Flame graph",
    element: graph?.element ?? createCard(style.title, createNote(NO_STACKS_NOTE)),
    searchLabel: graph ? "Highlight functions" : undefined,
    update: (state) => graph?.update(state),
  };
}
