// Text formatting and search.

/** @import { Name, Share } from "./types.js" */

/** The share that stands for 100%. */
export const FULL_SHARE = 1e6;

/**
 * Formats `share` with one decimal, or under 1% with two significant digits, and under 0.01% with one.
 * @param {Share} share
 */
export function formatShare(share) {
  const percent = (100 * share) / FULL_SHARE;
  return `${percent >= 0.995 || percent === 0 ? percent.toFixed(1) : percent.toPrecision(percent < 0.01 ? 1 : 2)}%`;
}

/**
 * Formats `value` with three significant digits.
 * @param {number} value
 * @param {boolean} isTime Whether `value` is in nanoseconds.
 */
export function formatAmount(value, isTime) {
  const suffixes = isTime ? ["ns", "us", "ms", "s"] : ["", "k", "M", "G", "T"];
  const exponent = Math.min(Math.floor(Math.log10(Math.max(1, value)) / 3), suffixes.length - 1);
  return value === 0 ? "0" : `${Number((value / 1000 ** exponent).toPrecision(3))}${suffixes[exponent]}`;
}

/**
 * @param {number} count
 * @param {string} noun In the singular.
 */
export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {Name} name */
export function getFullName(name) {
  return typeof name === "string" ? name : name[0];
}

/** @param {Name} name */
export function getFoldedName(name) {
  return typeof name === "string" ? name : name[1];
}

/**
 * Returns a predicate that accepts a text that contains every word of `query`, in any case.
 * @param {string} query
 */
export function createMatcher(query) {
  const words = query.toLowerCase().split(/\s+/);
  return (/** @type {string} */ text) => {
    const lowercase = text.toLowerCase();
    return words.every((word) => lowercase.includes(word));
  };
}

/** @param {number[]} values */
export function sumValues(values) {
  return values.reduce((sum, value) => sum + value, 0);
}
