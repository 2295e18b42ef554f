// Identifies functions in the address, and links to their listings.

/** @import { State } from "./state.js" */
/** @import { CodeLink, FunctionTable, Name, SourceText } from "./types.js" */
import { createElement } from "./dom.js";
import { getFoldedName, getFullName } from "./format.js";
import { FUNCTIONS_VIEW_ID } from "./shell.js";
import { createLink } from "./state.js";

/**
 * Returns a unique key for each of `names`. Unlike an index, it stays valid in another phase or recording.
 * @param {Name[]} names
 */
export function assignKeys(names) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  return names.map(getFullName).map((name) => {
    const count = (counts.get(name) ?? 0) + 1;
    counts.set(name, count);
    return count === 1 ? name : `${name} #${count}`;
  });
}

/** @param {SourceText} source */
export function createSourceText([location, text]) {
  return createElement("span", "source", createElement("span", "muted", `${location} `), text);
}

/**
 * Shows the folded form of `name`, which expands to the full form.
 * @param {Name} name
 */
export function createExpandableName(name) {
  if (typeof name === "string") return createElement("span", "code", name);
  return createElement("details", "code", createElement("summary", "", name[1]), name[0]);
}

export class FunctionIndex {
  /** @param {FunctionTable<unknown, unknown>} functions */
  constructor({ entries }) {
    this.keys = assignKeys(entries.map(([name]) => name));
  }

  /**
   * Returns the state that shows `link`, or null if the page has no listing for it.
   * @param {CodeLink | null} link
   * @returns {Partial<State> | null}
   */
  resolveLink(link) {
    const key = link && this.keys[link[0]];
    return key ? { view: FUNCTIONS_VIEW_ID, fn: key, row: link[1] ?? "", cold: "", q: "" } : null;
  }

  /**
   * @param {Name} name
   * @param {CodeLink | null} link
   */
  createFunctionLink(name, link) {
    const target = this.resolveLink(link);
    return target ? createLink(target, "code", getFoldedName(name)) : createExpandableName(name);
  }
}
