// The embedded data.

/** @import { PageData } from "./types.js" */
import { getElement } from "./dom.js";

/** @type {PageData<unknown>} */
export const pageData = JSON.parse(getElement("data").textContent ?? "");
