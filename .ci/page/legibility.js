// Tests that no text is clipped or only in a tooltip, and that all text meets the WCAG AA contrast ratio.
import assert from "node:assert/strict";
import { NARROW_WINDOW, WIDE_WINDOW, ZOOMED_WINDOW, testPage } from "./harness.js";

const WINDOWS = [NARROW_WINDOW, ZOOMED_WINDOW, { width: 820, height: 720 }, { width: 960, height: 720 }, WIDE_WINDOW];

/** Runs in the page. Describes each text that leaves its box or the window, or has no room to wrap. */
function findClippedText() {
  const MIN_WRAPPED_WIDTH_PX = 48;
  const faults = [...document.querySelectorAll("body [title], body title")].map(() => "a tooltip");
  const { scrollWidth, clientWidth } = document.documentElement;
  if (scrollWidth > clientWidth) faults.push(`the page is ${scrollWidth}px wide`);
  const [walker, range] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), new Range()];
  while (walker.nextNode()) {
    const { currentNode: node } = walker;
    let box = node.parentElement;
    // The flame graph's details and the phase table have the full text of these labels.
    if (!node.data.trim() || !box.checkVisibility() || box.matches(".flame *, .bands *, option, details:not([open])"))
      continue;
    while (getComputedStyle(box).display === "inline") box = box.parentElement;
    range.selectNode(node);
    const [text, bounds] = [range.getBoundingClientRect(), box.getBoundingClientRect()];
    const card = box.closest(".card, body").getBoundingClientRect();
    const overflows = text.right > Math.min(bounds.right, card.right) + 1 || text.bottom > bounds.bottom + 2;
    if (overflows || (range.getClientRects().length > 2 && bounds.width < MIN_WRAPPED_WIDTH_PX)) faults.push(node.data);
  }
  return [...new Set(faults)];
}

/** Runs in the page. Describes each text whose contrast with its background colour is under 4.5:1. */
function findLowContrastText() {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const computeLuminance = (colors) => {
    for (const color of colors) {
      canvas.fillStyle = color;
      canvas.fillRect(0, 0, 1, 1);
    }
    const linearize = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => linearize(byte / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const [checkedColors, faults] = [new Set(), []];
  for (const element of document.querySelectorAll("body *")) {
    if (![...element.childNodes].some((node) => node.data?.trim()) || !element.checkVisibility()) continue;
    const backgrounds = [];
    for (let box = element; box; box = box.parentElement) backgrounds.unshift(getComputedStyle(box).backgroundColor);
    const colors = [...backgrounds, getComputedStyle(element).color];
    if (checkedColors.has(String(colors))) continue;
    checkedColors.add(String(colors));
    const [darker, lighter] = [computeLuminance(backgrounds), computeLuminance(colors)].sort((a, b) => a - b);
    const ratio = (lighter + 0.05) / (darker + 0.05);
    if (ratio < 4.5) faults.push(`${element.textContent} (${element.className}): ${ratio.toFixed(2)}`);
  }
  return faults;
}

for (const name of ["workload", "workload-diff", "phases-diff", "names", "counters", "compile"]) {
  testPage(`no text of ${name} is clipped`, name, async (driver) => {
    for (const viewport of WINDOWS) {
      await driver.page.setViewport(viewport);
      await driver.forEachView(async (title) => {
        assert.deepEqual(await driver.page.evaluate(findClippedText), [], `${title} at ${viewport.width}px`);
      });
    }
  });
}

testPage("no text of a compile's hottest functions is clipped", "compile#view=functions", async (driver) => {
  for (const viewport of WINDOWS) {
    await driver.page.setViewport(viewport);
    for (let step = 0; step < 4; step++) {
      await driver.pressKeys("j");
      assert.deepEqual(await driver.page.evaluate(findClippedText), [], await driver.readText(".pane h2"));
    }
  }
});

for (const theme of ["light", "dark"]) {
  testPage(`text has enough contrast in the ${theme} theme`, "workload", async (driver) => {
    for (const name of ["workload", "workload-diff", "phases-diff"]) {
      await driver.open(`${name}#theme=${theme}`);
      await driver.forEachView(async (title) => {
        assert.deepEqual(await driver.page.evaluate(findLowContrastText), [], `${title} of ${name}`);
      });
    }
  });

  testPage(`every cause has enough contrast in the ${theme} theme`, `workload#theme=${theme}`, async (driver) => {
    const causes = await driver.page.$eval("#data", (data) =>
      JSON.parse(data.textContent).causes.map(([name]) => name),
    );
    for (const address of ["", "&view=functions", "&view=flame&q=hash"]) {
      await driver.open(`workload#theme=${theme}${address}`);
      for (const cause of causes) {
        const recolor = (elements, allCauses, name) => {
          for (const { classList } of elements) allCauses.forEach((other) => classList.toggle(other, other === name));
        };
        await driver.page.$$eval(causes.map((name) => `.${name}`).join(), recolor, causes, cause);
        assert.deepEqual(await driver.page.evaluate(findLowContrastText), [], cause);
      }
    }
  });
}
