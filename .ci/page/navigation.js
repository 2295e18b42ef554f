// Tests of the address, the history, the keys, the search and the phases.
import assert from "node:assert/strict";
import { ZOOMED_WINDOW, testPage } from "./harness.js";

const FUNCTION_NAME = ".pane h2";
const SELECTED_ROW = ".listing [aria-current]";

function isDark({ page }) {
  return page.evaluate(() => getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128);
}

testPage("a function's listing has source, kinds and jumps", "phases#view=functions", async (driver) => {
  await driver.click("[role=option]", "walk");
  assert.equal(await driver.readText(FUNCTION_NAME), "walk");
  assert.match(await driver.readText(".listing"), /at = next\[at\]/);
  assert.match(await driver.readText(".marked .kind"), /mem miss/);
  assert.notDeepEqual(await driver.readTexts(".listing svg path"), []);
});

testPage("the address restores the whole view", "phases#theme=light", async (driver) => {
  await driver.page.select("#phase", "tally");
  await driver.pressKeys("2", "n", "u", "t");
  await driver.search("tal");
  await driver.waitForAddress({ view: "functions", phase: "tally", fn: "tally", cold: "1", theme: "dark", q: "tal" });
  const readView = () => Promise.all([driver.readText("#view"), driver.readText(SELECTED_ROW), isDark(driver)]);
  const expected = await readView();
  await driver.open(`phases${await driver.page.evaluate(() => location.hash)}`);
  assert.deepEqual(await readView(), expected);
  assert.equal(await driver.page.$eval("#search", (input) => input.value), "tal");
  assert.ok(await driver.isOnScreen(SELECTED_ROW));
});

testPage(
  "Back and Forward restore the function and keep the theme",
  "phases#view=functions&theme=light",
  async (driver) => {
    await driver.click("[role=option]", "tally");
    await driver.click("[role=option]", "main");
    await driver.pressKeys("t");
    await driver.traverseHistory(-1);
    assert.equal(await driver.readText(FUNCTION_NAME), "tally");
    assert.ok(await isDark(driver));
    await driver.traverseHistory(1);
    assert.equal(await driver.readText(FUNCTION_NAME), "main");
  },
);

testPage(
  "an invalid address is explained",
  "workload#view=functions&fn=absent&phase=absent&zoom=-9&row=%22",
  async (driver) => {
    assert.match(await driver.readText(".pane"), /absent has no listing/);
    assert.match(await driver.readText("#caveats"), /no analysis of phase “absent”/);
    await driver.forEachView(async () => assert.notEqual(await driver.readText("#view"), ""));
  },
);

testPage("a phase narrows every view", "workload", async (driver) => {
  await driver.click("td a", "parse");
  await driver.waitForAddress({ phase: "parse" });
  assert.match(await driver.readText(".flame"), /parse_input/);
  assert.doesNotMatch(await driver.readText("#view"), /index_words|divide_totals/);
  await driver.pressKeys("]");
  assert.match(await driver.readText(".flame"), /index_words/);
  await driver.pressKeys("[", "[");
  await driver.waitForAddress({ phase: null });
  await driver.click("#expand-phases");
  await driver.click("td a", "step12");
  assert.match(await driver.readText(".fact"), /phase step12/);
});

testPage("j, k, n, p and u act or say why not", "phases#view=functions", async (driver) => {
  const firstName = await driver.readText(FUNCTION_NAME);
  await driver.pressKeys("j");
  assert.notEqual(await driver.readText(FUNCTION_NAME), firstName);
  await driver.pressKeys("k", "k");
  assert.equal(await driver.readText(FUNCTION_NAME), firstName);
  assert.match(await driver.readText("#status"), /no previous function/);

  await driver.click("[role=option]", "main");
  await driver.pressKeys("n");
  const firstRow = await driver.readText(SELECTED_ROW);
  await driver.pressKeys("n");
  assert.notEqual(await driver.readText(SELECTED_ROW), firstRow);
  await driver.pressKeys("p");
  assert.equal(await driver.readText(SELECTED_ROW), firstRow);
});

testPage("unfolding keeps the selected row in position", "phases#view=functions&fn=main", async (driver) => {
  const readTop = () => driver.page.$eval(SELECTED_ROW, (row) => row.getBoundingClientRect().top);
  await driver.pressKeys("p");
  const [foldedRows, top] = [await driver.readTexts("[data-row]"), await readTop()];
  await driver.pressKeys("u");
  assert.ok((await driver.readTexts("[data-row]")).length > foldedRows.length);
  assert.ok(Math.abs((await readTop()) - top) < 2);
  await driver.pressKeys("u");
  assert.deepEqual(await driver.readTexts("[data-row]"), foldedRows);
});

testPage("u explains omitted cold code", "oversized#view=functions", async (driver) => {
  assert.match(await driver.readText("aside .note"), /[\d,]+ smaller functions omitted/);
  await driver.search("function_1000_");
  await driver.pressKeys("Enter", "u");
  assert.match(await driver.readText("#status"), /cold code is omitted/);
});

testPage("clearing a search restores the list and the function", "phases#view=functions&fn=tally", async (driver) => {
  await driver.search("main");
  assert.equal(await driver.readText(FUNCTION_NAME), "main");
  await driver.page.keyboard.type("x");
  assert.equal(await driver.readText(".pane"), "No function matches “mainx”.");
  await driver.pressKeys("Escape");
  assert.equal(await driver.readText(FUNCTION_NAME), "tally");
  assert.equal((await driver.readTexts("[role=option]")).length, 3);
  await driver.search("walk");
  await driver.pressKeys("Enter", "Escape");
  assert.equal(await driver.readText(FUNCTION_NAME), "walk");
});

testPage(
  "clicks and keys act on screen at 200% zoom",
  "phases",
  async (driver) => {
    await driver.click(".findings a", "tally");
    assert.match(await driver.readText(SELECTED_ROW), /branch direction/);
    assert.ok(await driver.isOnScreen(SELECTED_ROW));
    await driver.click("[role=option]", "main");
    assert.ok(await driver.isOnScreen(FUNCTION_NAME));
    for (const key of "nnpp") {
      await driver.pressKeys(key);
      assert.ok(await driver.isOnScreen(SELECTED_ROW));
    }
  },
  ZOOMED_WINDOW,
);

testPage("the theme starts as the system's, and t switches it", "phases", async (driver) => {
  const prefersDark = await driver.page.evaluate(() => matchMedia("(prefers-color-scheme: dark)").matches);
  assert.equal(await isDark(driver), prefersDark);
  await driver.pressKeys("t");
  assert.equal(await isDark(driver), !prefersDark);
});
