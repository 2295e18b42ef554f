// Tests of the content of each view.
import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { testPage } from "./harness.js";

const FRAME = ".flame > div";

function readFrame({ page }, name) {
  return page.$$eval(
    FRAME,
    (frames, text) => {
      const frame = frames.find(({ textContent }) => textContent === text);
      return frame && { width: parseFloat(frame.style.width), classes: [...frame.classList] };
    },
    name,
  );
}

testPage("the overview has findings first, and caveats", "workload", async (driver) => {
  assert.equal((await driver.readTexts(".card > h2"))[0], "Findings");
  assert.match(await driver.readText(".findings"), /workload\.c:\d+/);
  assert.match(await driver.readText("#caveats"), /failed with status 3/);
});

testPage("a recording with counters and no stacks says so", "counters", async (driver) => {
  assert.match(await driver.readText("#view"), /Causes · counters.*IPC/s);
  for (const key of "345") {
    await driver.pressKeys(key);
    assert.match(await driver.readText("#view"), /no call stacks/);
  }
});

testPage("the flame graph zooms and opens the listing", "workload#view=flame", async (driver) => {
  assert.ok((await readFrame(driver, "parse_input")).classes.includes("dep"));
  await driver.click(FRAME, "index_words");
  assert.equal((await readFrame(driver, "index_words")).width, 100);
  assert.ok(!(await readFrame(driver, "parse_input")));
  await driver.pressKeys("ArrowDown", "ArrowDown");
  assert.equal(await driver.readText(".flame [aria-current]"), "mix_bits");
  await driver.pressKeys("Enter");
  assert.equal(await driver.readText(".pane h2"), "hash_block");
  assert.ok(await driver.isOnScreen(".listing [aria-current]"));
  await driver.traverseHistory(-1);
  assert.equal(await driver.readText(".flame [aria-current]"), "mix_bits");
  await driver.pressKeys("Escape");
  assert.ok(await readFrame(driver, "parse_input"));
});

testPage("a flame graph search sums all matching stacks", "workload#view=callers&fn=hash_block", async (driver) => {
  const inclusivePercent = parseFloat(await driver.readText(".summary b"));
  await driver.pressKeys("3");
  await driver.search("hash_b");
  const [, matchingPercent] = (await driver.readText(".matches")).match(/^1 matching function: (.*)%$/);
  assert.ok(Math.abs(matchingPercent - inclusivePercent) < 0.15);
  assert.equal((await driver.readTexts(".flame .match")).length, 3);
});

testPage("the call tree collapses, filters and leads to callers", "workload#view=tree", async (driver) => {
  await driver.click("[aria-label=parse_input]");
  assert.equal(await driver.page.$eval("[aria-label=parse_input]", (button) => button.ariaExpanded), "false");
  await driver.search("index_words");
  assert.doesNotMatch(await driver.readText(".tree"), /parse_input/);
  await driver.pressKeys("Escape");
  await driver.click(".tree a", "hash_block");
  const [callers, callees] = await driver.readTexts(".tree");
  assert.match(callers, /parse_input.*index_words/s);
  assert.match(callees, /mix_bits/);
});

testPage("the tables list inlined functions, threads and waits", "workload#view=inline", async (driver) => {
  assert.match(await driver.readText("tbody"), /mix_bits/);
  await driver.click("#tab-threads");
  assert.match(await driver.readText("tbody"), /worker/);
  await driver.click("#tab-waits");
  await driver.search("run_worker");
  assert.match(await driver.readText("tbody"), /lock/);
  assert.doesNotMatch(await driver.readText("tbody"), /usleep/);
});

testPage("a diff has a verdict, and listings side by side with reasons", "phases-diff", async (driver) => {
  assert.equal(await driver.readText(".verdict"), "faster");
  await driver.pressKeys("2");
  await driver.click("[role=option]", "tally");
  const [a, b] = await driver.page.$$eval(".marked .side", (sides) =>
    sides.map((side) => side.getBoundingClientRect().toJSON()),
  );
  assert.ok(a.y === b.y && a.right <= b.left);
  assert.match(await driver.readText(".marked .explanation"), /unpredictable/);
});

testPage("the differential flame graph marks the slower caller", "workload-diff#view=flame", async (driver) => {
  assert.ok((await readFrame(driver, "index_words")).classes.includes("slower"));
  await driver.click(FRAME, "index_words");
  assert.match(await driver.readText(".flame-details"), /index_words.* → .*\+\d/);
  await driver.click("#tab-inclusive");
  assert.match(await driver.readText("tbody"), /index_words/);
});

for (const name of ["names", "names-diff"]) {
  testPage(`symbols that look like markup stay text in ${name}`, `${name}#view=functions`, async (driver) => {
    for (const symbol of ["</script><script>alert(1)</script>", "<img src=x onerror=alert(2)>", "<!--<script>"]) {
      await driver.click("[role=option]", symbol);
      assert.equal(await driver.readText(".pane h2"), symbol);
    }
    await driver.forEachView(async () => assert.equal((await driver.readTexts("script, img")).length, 2));
  });
}

testPage("a compile's page is bounded in size and in elements", "compile#view=functions", async (driver, context) => {
  const placeholder = await driver.page.$eval("#search", (input) => input.placeholder);
  const [functionCount, { size }] = [Number(placeholder.replaceAll(/\D/g, "")), statSync("compile.html")];
  context.diagnostic(`${functionCount} functions, ${size} bytes`);
  assert.ok(functionCount >= 1000 && size < 5e6);
  await driver.search("llvm instcombine");
  assert.match(await driver.readText(".pane"), /instcombine/i);
  await driver.forEachView(async (title) => {
    assert.ok((await driver.page.evaluate(() => document.querySelectorAll("*").length)) < 20000, title);
    assert.doesNotMatch(await driver.readText(".options .number, .cost"), /^0\.0+%$/m);
  });
});
