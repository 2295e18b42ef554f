// Writes the code and samples of a synthetic recording with more functions than fit on a page.
// Usage: node write_oversized_recording.js DIRECTORY
import { writeFileSync } from "node:fs";

const FUNCTION_COUNT = 12000;
const INSTRUCTION_COUNT = 16;

const [listing, samples] = [[], []];
for (let index = 0; index < FUNCTION_COUNT; index++) {
  const start = 0x1000 + 4 * INSTRUCTION_COUNT * index;
  listing.push(`${start.toString(16).padStart(16, "0")} <function_${index}_${"padding".repeat(30)}>:`);
  for (let offset = 0; offset < 4 * INSTRUCTION_COUNT; offset += 4) {
    listing.push(`    ${(start + offset).toString(16)}:      \tadd\trax, 0x1`);
  }
  samples.push(`cycles\t/opt/example/oversized\t${(start + 4).toString(16)}\t${2 * FUNCTION_COUNT - index}`);
}
writeFileSync(`${process.argv[2]}/objdump.txt`, `${listing.join("\n")}\n`);
writeFileSync(`${process.argv[2]}/samples.tsv`, `${samples.join("\n")}\n`);
