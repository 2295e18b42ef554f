// Opens the pages in the working directory in the browser that $BROWSER_NAME and $BROWSER_PATH select.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

export const WIDE_WINDOW = { width: 1280, height: 720 };
/** A 1280x720 window at 200% zoom. */
export const ZOOMED_WINDOW = { width: 640, height: 360 };
export const NARROW_WINDOW = { width: 480, height: 800 };

export const browserName = process.env.BROWSER_NAME;
const browser = await puppeteer.launch({
  browser: browserName,
  executablePath: process.env.BROWSER_PATH,
  // Chromium's sandbox refuses to start as root, as which CI runs.
  args: browserName === "chrome" ? ["--no-sandbox", "--disable-background-networking"] : [],
});
after(() => browser.close());

class PageDriver {
  constructor(page) {
    this.page = page;
  }

  /** Loads a new document from `address`, which is a page name and an optional fragment. */
  async open(address) {
    const [name, fragment = ""] = address.split("#");
    await this.page.goto("about:blank");
    await this.page.goto(`${pathToFileURL(`${name}.html`)}#${fragment}`);
  }

  async readTexts(selector) {
    return this.page.$$eval(selector, (elements) => elements.map((element) => element.textContent));
  }

  async readText(selector) {
    return (await this.readTexts(selector)).join("\n");
  }

  /** Clicks the first element of `selector` whose text contains `text`. */
  async click(selector, text = "") {
    const index = (await this.readTexts(selector)).findIndex((content) => content.includes(text));
    assert.ok(index >= 0, `no ${selector} contains "${text}"`);
    const element = await this.page.evaluateHandle(
      (query, position) => {
        const target = document.querySelectorAll(query)[position];
        target.scrollIntoView({ block: "center" });
        return target;
      },
      selector,
      index,
    );
    await element.click();
  }

  async pressKeys(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  async search(query) {
    await this.page.keyboard.type(`/${query}`);
  }

  /** Waits until the address has `expected` for each of its keys. Null stands for an absent key. */
  async waitForAddress(expected) {
    const hasValues = (entries) => {
      const parameters = new URLSearchParams(location.hash.slice(1));
      return entries.every(([key, value]) => parameters.get(key) === value);
    };
    await this.page.waitForFunction(hasValues, { polling: 30 }, Object.entries(expected));
  }

  async traverseHistory(offset) {
    await this.page.evaluate(
      (delta) =>
        new Promise((resolve) => {
          addEventListener("popstate", () => resolve(), { once: true });
          history.go(delta);
        }),
      offset,
    );
  }

  /** Whether the first element of `selector` is in the window, and no sticky bar covers it. */
  async isOnScreen(selector) {
    return this.page.$eval(selector, (element) => {
      const { x, y, width, height } = element.getBoundingClientRect();
      return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    });
  }

  /** Calls `visit` in each view, with its title. */
  async forEachView(visit) {
    for (const [index, title] of (await this.readTexts("#tabs a")).entries()) {
      await this.page.$$eval("#tabs a", (tabs, position) => tabs[position].click(), index);
      await visit(title);
    }
  }
}

/** Defines a test of the page at `address`, which must log nothing, open no dialog and request nothing else. */
export function testPage(title, address, check, viewport = WIDE_WINDOW) {
  test(title, async (context) => {
    const page = await browser.newPage();
    context.after(() => page.close());
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => faults.push(message.text()));
    page.on("dialog", (dialog) => faults.push(dialog.message()) && dialog.dismiss());
    page.on("request", (request) => /^(file:.*\.html|data:|about:)/.test(request.url()) || faults.push(request.url()));
    await page.setViewport(viewport);
    const driver = new PageDriver(page);
    await driver.open(address);
    await check(driver, context);
    assert.deepEqual(faults, []);
  });
}
