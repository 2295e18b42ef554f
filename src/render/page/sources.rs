//! The source text that a page may quote.

use std::sync::Mutex;

use super::values::truncate_label;
use crate::recording::Recording;
use crate::render::show::format::format_source_position;
use crate::report::{Selection, SourceCache, SourceVisibility, find_user_frame};

/// A position and its source line, which is empty if it is not available.
pub type SourceText = (String, String);

/// Shared between the threads that encode listings.
pub struct SharedSources<'p>(Mutex<SourceCache<'p>>);

impl<'p> SharedSources<'p> {
    /// Reads files in descending order of function cost, so that the included text is independent of thread scheduling.
    pub fn new(recording: &'p Recording, selection: &'p Selection<'p>) -> SharedSources<'p> {
        let mut sources = SourceCache::new(recording, SourceVisibility::Shared);
        let frames =
            selection.rows().filter_map(|(function, row)| find_user_frame(function.profile.library, row.instruction));
        frames.for_each(|frame| _ = sources.read_line(frame));
        SharedSources(Mutex::new(sources))
    }

    pub fn read_text(&self, file: &'p str, line: u32) -> SourceText {
        let text = self.0.lock().ok().and_then(|mut sources| sources.read_text(file, line));
        (truncate_label(&format_source_position(file, line)), text.unwrap_or_default())
    }

    pub fn describe_missing_text(&self) -> Option<String> {
        self.0.lock().ok()?.describe_missing_text()
    }
}
