//! Generates random recordings that satisfy the invariants of their types.

use std::collections::BTreeSet;

use corewait::isa::{Instruction, Isa};
use corewait::recording::*;
use corewait::text::escape_unprintable;
use proptest::prelude::*;
use proptest::test_runner::TestRng;

pub struct RandomGenerator(pub TestRng);

/// Fragments that have special meaning in at least one file format.
const SPECIAL_FRAGMENTS: [&str; 20] = [
    "a",
    "Z",
    " ",
    "\"",
    "-",
    "#",
    ",",
    ";",
    "<",
    ">:",
    "\t",
    "\n",
    "é",
    "\u{a0}",
    "\u{feff}",
    "0",
    "cafe:",
    "\\",
    "=",
    ": file format x",
];

impl RandomGenerator {
    pub fn generate_index(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn generate_count(&mut self) -> u64 {
        self.0.next_u64() >> [64 - 4, 64 - 20, 64 - 50][self.generate_index(3)]
    }

    fn generate_text(&mut self) -> String {
        escape_unprintable(
            self.generate_list(5, |generator| SPECIAL_FRAGMENTS[generator.generate_index(SPECIAL_FRAGMENTS.len())])
                .concat()
                .as_bytes(),
        )
        .into()
    }

    fn generate_option<T>(&mut self, generate: impl FnOnce(&mut RandomGenerator) -> T) -> Option<T> {
        (self.generate_index(3) > 0).then(|| generate(self))
    }

    pub fn generate_list<T>(
        &mut self,
        max_length: usize,
        mut generate: impl FnMut(&mut RandomGenerator) -> T,
    ) -> Vec<T> {
        (0..self.generate_index(max_length + 1)).map(|_| generate(self)).collect()
    }

    pub fn generate_libraries(&mut self) -> Vec<Library> {
        let names: BTreeSet<String> = (0..=self.generate_index(3)).map(|_| self.generate_text()).collect();
        names.into_iter().rev().enumerate().map(|(index, name)| self.generate_library(name, index)).collect()
    }

    fn generate_library(&mut self, name: String, index: usize) -> Library {
        let isa = self.generate_option(|generator| [Isa::X86_64, Isa::Aarch64][generator.generate_index(2)]);
        let mut library = Library {
            name,
            isa,
            build_id: self.generate_option(|generator| format!("{index}{:x}", generator.generate_count())),
            ..Library::default()
        };
        for index in 0..self.generate_index(4) {
            let caller =
                self.generate_option(|generator| generator.generate_index(index.max(1)) as u32).filter(|_| index > 0);
            let (function, file, line) =
                (self.generate_text().into(), self.generate_text().into(), self.generate_count() as u32);
            library.frames.push(Frame { function, file, line, caller });
        }
        let mut address = self.generate_count() << 12;
        for _ in 0..self.generate_index(4) {
            let start = address;
            let instructions = self.generate_list(4, |generator| {
                address += 4 * generator.generate_index(2) as u64;
                let instruction = generator.generate_instruction(address, &library);
                address = instruction.address + instruction.bytes.len().max(4) as u64;
                instruction
            });
            address = (address + self.generate_index(2) as u64 * 8).max(start + 1);
            library.functions.push(Function { name: self.generate_text(), start, end: address, instructions });
        }
        for offset in 0..self.generate_index(3) as u64 {
            let (function, frame) =
                (self.generate_text().into(), library.frames.len().checked_sub(1).map(|last| last as u32));
            library.call_sites.push(CallSite { address: address + offset, function, function_start: address, frame });
        }
        library
    }

    fn generate_instruction(&mut self, address: u64, library: &Library) -> Instruction {
        let length =
            if library.isa == Some(Isa::Aarch64) { 4 * self.generate_index(2) } else { self.generate_index(16) };
        let text = match self.generate_index(5) {
            0 => format!("call 0x10 <{}+0x4>", self.generate_text()),
            other => ["ret", "dc zva, x0", "add rax, qword ptr [rip + 0x8] # 0x20", "fadd st, st(1)"][other - 1].into(),
        };
        let frame = self
            .generate_option(|generator| generator.generate_index(4) as u32)
            .filter(|&frame| (frame as usize) < library.frames.len());
        let bytes = (0..length).map(|_| [0xdc, self.generate_index(256) as u8][self.generate_index(2)]).collect();
        Instruction { address, bytes, text: text.into(), frame }
    }

    fn generate_code_address(&mut self, libraries: &[Library]) -> CodeAddress {
        let library = self.generate_index(libraries.len());
        let base = libraries[library].functions.first().map_or(0, |function| function.start);
        CodeAddress { library: library as u32, address: base + 4 * self.generate_index(8) as u64 }
    }

    fn generate_samples(&mut self, libraries: &[Library]) -> Vec<(CodeAddress, SampleCounts)> {
        let counts = |generator: &mut RandomGenerator| {
            SampleCounts([(); 4].map(|()| generator.generate_option(RandomGenerator::generate_count).unwrap_or(0)))
        };
        let mut samples =
            self.generate_list(6, |generator| (generator.generate_code_address(libraries), counts(generator)));
        sort_and_merge_samples(&mut samples);
        samples
    }

    /// A table whose user-mode rows sum to `samples`.
    fn generate_sample_table(&mut self, libraries: &[Library], samples: &[(CodeAddress, SampleCounts)]) -> SampleTable {
        let generate_thread = |generator: &mut RandomGenerator| {
            let [cpu_ns, blocked_ns, runnable_ns] =
                [(); 3].map(|()| generator.generate_option(RandomGenerator::generate_count));
            let (tid, name) = (generator.generate_index(2) as u32, generator.generate_text());
            ThreadInfo { pid: 1, tid, name, cpu_ns, blocked_ns, runnable_ns }
        };
        let mut table = SampleTable {
            threads: vec![generate_thread(self), generate_thread(self)],
            phases: vec![self.generate_text() + "a"],
            ..SampleTable::default()
        };
        for &(address, counts) in samples {
            let (mode, _) = ExecutionMode::NAMES[1 + self.generate_index(ExecutionMode::NAMES.len() - 1)];
            let user_parts = EventRole::ALL.map(|role| (ExecutionMode::User, role, counts[role]));
            for (mode, role, count) in user_parts.into_iter().chain([(mode, EventRole::Main, self.generate_count())]) {
                let callers = self.generate_list(3, |generator| generator.generate_code_address(libraries));
                let root = [StackId::ROOT, StackId::TRUNCATED][self.generate_index(2)];
                let stack = self.generate_option(|_| table.stacks.push_calls(root, callers.iter().copied()));
                let thread = self.generate_option(|generator| ThreadId(generator.generate_index(2) as u32));
                let phase = self.generate_option(|_| PhaseId(0));
                table.rows.push((SampleKey { address, role, mode, stack, thread, phase }, count));
            }
        }
        table.phases.truncate(table.rows.iter().any(|(key, _)| key.phase.is_some()).into());
        table.normalize();
        table
    }

    fn generate_trace_statistics(&mut self, libraries: &[Library]) -> TraceStatistics {
        let mut statistics = serde_json::to_value(InstructionStatistics::default()).unwrap();
        statistics.as_object_mut().unwrap().values_mut().for_each(|value| *value = self.generate_count().into());
        let edges = self.generate_list(2, |generator| {
            (
                (generator.generate_code_address(libraries), generator.generate_code_address(libraries)),
                generator.generate_count(),
            )
        });
        let instructions =
            [(self.generate_code_address(libraries), serde_json::from_value(statistics).unwrap())].into();
        let interferences = edges.iter().map(|&((from, to), count)| ((to, from), count)).collect();
        TraceStatistics { instructions, edges: edges.into_iter().collect(), interferences }
    }

    fn generate_metadata(&mut self, unit: Unit) -> RecordingMetadata {
        let generate_event = |generator: &mut RandomGenerator| EventDescriptor {
            name: generator.generate_text(),
            penalty: generator.generate_option(|generator| generator.generate_count() as u32),
        };
        RecordingMetadata {
            unit,
            state: [CompletionState::Complete, CompletionState::Partial, CompletionState::Failed(139)]
                [self.generate_index(3)],
            device: self.generate_option(RandomGenerator::generate_text),
            command: self.generate_option(RandomGenerator::generate_text),
            date: self.generate_option(RandomGenerator::generate_text),
            cpu: self.generate_option(RandomGenerator::generate_text),
            sampler: self.generate_option(RandomGenerator::generate_text),
            core_type_counts: self
                .generate_option(|generator| ("cpu_atom".into(), generator.generate_count()))
                .into_iter()
                .collect(),
            events: [(); 4].map(|()| self.generate_option(generate_event)),
            extra_entries: self
                .generate_option(|generator| ("hostbin".into(), generator.generate_text()))
                .into_iter()
                .collect(),
            ..RecordingMetadata::default()
        }
    }

    /// A recording of some of the code in `libraries`.
    pub fn generate_recording(&mut self, libraries: &[Library], unit: Unit) -> Recording {
        let mut libraries = libraries[self.generate_index(libraries.len())..].to_vec();
        libraries.iter_mut().for_each(|library| library.functions.retain(|_| self.generate_index(4) > 0));
        let samples = self.generate_samples(&libraries);
        let sample_table = self.generate_option(|generator| generator.generate_sample_table(&libraries, &samples));
        let sample_table = sample_table.unwrap_or_default();
        let total = Recording { samples: samples.clone(), sample_table: sample_table.clone(), ..Recording::default() }
            .total_cost();
        let run = |generator: &mut RandomGenerator, total| {
            let [samples, lost] = [(); 2].map(|()| generator.generate_count());
            RunTotals {
                total,
                sample_count: samples,
                lost_count: lost,
                includes_kernel: lost % 2 == 0,
                wall_us: generator.generate_option(RandomGenerator::generate_count),
                cpu_us: generator.generate_option(RandomGenerator::generate_count),
            }
        };
        let slices = self.generate_list(3, |generator| {
            let [wall_ns, cpu_ns, off_cpu_ns] = [(); 3].map(|()| generator.generate_count());
            TimeSlice {
                wall_ns,
                cpu_ns,
                off_cpu_ns,
                phase: generator.generate_text(),
                samples: generator.generate_samples(&libraries),
            }
        });
        let mut coverage = corewait::recording::Coverage::default();
        for (file, function) in
            self.generate_list(3, |generator| (generator.generate_text(), generator.generate_text()))
        {
            coverage
                .get_lines_mut(&file, &function)
                .add_line(self.generate_index(9) as u32 + 1, self.generate_index(2) == 0);
        }
        Recording {
            heap: None,
            source_directory: None,
            coverage,
            metadata: RecordingMetadata {
                selected_library: self.generate_option(|_| libraries[0].name.clone()),
                ..self.generate_metadata(unit)
            },
            counters: CounterStatistics {
                counts: self
                    .generate_option(|generator| ("slots".into(), generator.generate_count()))
                    .into_iter()
                    .collect(),
                periods: [(); 4].map(|()| self.generate_option(|generator| generator.generate_count() + 1)),
                notes: self.generate_list(2, RandomGenerator::generate_text),
            },
            raw_counter_output: self.generate_list(2, |generator| generator.generate_text() + "\n").concat(),
            source_digests: self
                .generate_list(2, |generator| (generator.generate_text(), generator.generate_text()))
                .into_iter()
                .collect(),
            precise_samples: samples.iter().copied().filter(|_| self.generate_index(2) == 0).collect(),
            samples,
            sample_table,
            trace_statistics: self
                .generate_list(2, |generator| {
                    (generator.generate_text(), generator.generate_trace_statistics(&libraries))
                })
                .into_iter()
                .collect(),
            caveats: self
                .generate_list(2, |generator| Caveat::new(&generator.generate_text(), generator.generate_text())),
            runs: vec![run(self, total / 3), run(self, total - total / 3)],
            timeline: Timeline { run_boundaries: (1..slices.len()).take(1).collect(), slices },
            libraries,
        }
    }
}

/// `N` recordings of one build.
pub fn generate_recordings<const N: usize>() -> impl Strategy<Value = [Recording; N]> {
    Just(()).prop_perturb(|(), rng| {
        let mut generator = RandomGenerator(rng);
        let (libraries, unit) =
            (generator.generate_libraries(), [Unit::Cycles, Unit::Ns, Unit::Events][generator.generate_index(3)]);
        let mut recordings = [(); N].map(|()| generator.generate_recording(&libraries, unit));
        // Counts of different events cannot be merged.
        let main_event = recordings[0].metadata.events[0].clone();
        recordings.iter_mut().for_each(|recording| recording.metadata.events[0].clone_from(&main_event));
        recordings
    })
}
