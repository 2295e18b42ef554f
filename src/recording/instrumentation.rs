//! The recording modes that alter the program, and so its times.

use anyhow::{Result, ensure};

use super::{Caveat, RecordingMetadata};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instrumentation {
    Heap,
    Coverage,
}

impl Instrumentation {
    pub const ALL: [Instrumentation; 2] = [Instrumentation::Heap, Instrumentation::Coverage];

    /// Its name in meta.txt, which is also that of its flag.
    pub fn name(self) -> &'static str {
        match self {
            Instrumentation::Heap => "heap",
            Instrumentation::Coverage => "coverage",
        }
    }

    pub fn to_caveat(self) -> Caveat {
        let message = format!("--{} instrumented the program, which affects its times", self.name());
        Caveat::new("instrumented", message)
    }
}

impl RecordingMetadata {
    /// Fails unless `other` has the same instrumentation, without which times are neither comparable nor additive.
    pub fn ensure_same_instrumentation(&self, other: &RecordingMetadata) -> Result<()> {
        let [left, right] = [self, other].map(|metadata| match metadata.instrumentation {
            Some(instrumentation) => format!("with --{}", instrumentation.name()),
            None => "without instrumentation".into(),
        });
        ensure!(
            self.instrumentation == other.instrumentation,
            "one recording was made {left} and the other {right}, so their times are not comparable; record both \
             with the same flags"
        );
        Ok(())
    }
}
