//! Inlines the styles, the script modules and the data into one HTML document.

use serde::Serialize;

use super::values::to_embedded_json;
use crate::attribution::{Cause, StallKind};
use crate::report::describe_cause;

/// The size limit of a page's content, which leaves room under 5 MB for the script and the styles.
pub const MAX_CONTENT_BYTES: usize = 4_700_000;

macro_rules! include_files {
    ($directory:literal, $extension:literal: $($name:literal)*) => {
        concat!($(include_str!(concat!($directory, "/", $name, ".", $extension))),*)
    };
}

const STYLES: &str = include_files!("style", "css": "theme" "layout" "components" "overview" "stacks" "listing");

// Each module comes after those that it imports.
const COMMON_MODULES: &str = include_files!("script", "js":
    "dom" "format" "data" "state" "causes" "shell" "function_index" "sidebar" "functions_view" "table_view"
    "call_tree" "flame_graph" "overview");
pub const REPORT_MODULES: &str = include_files!("script", "js":
    "tree_table" "tree_views" "timeline" "report_cards" "report_listing" "report_page");
pub const DIFF_MODULES: &str = include_files!("script", "js": "diff_listing" "diff_page");

#[derive(Serialize)]
struct PageData<Content> {
    title: String,
    environment: Vec<String>,
    causes: [(&'static str, &'static str); Cause::COUNT],
    kinds: Vec<(StallKind, usize)>,
    content: Content,
}

/// Renders a page on which `modules` display `content`.
pub fn render_document(title: String, environment: Vec<String>, content: impl Serialize, modules: &str) -> String {
    let causes = Cause::ALL.map(|cause| (cause.name(), describe_cause(cause)));
    let kinds = StallKind::ALL.map(|kind| (kind, kind.cause() as usize)).into();
    format!(
        include_str!("page.html"),
        style = STYLES,
        data = to_embedded_json(&PageData { title, environment, causes, kinds, content }),
        script = remove_imports(COMMON_MODULES) + &remove_imports(modules),
    )
}

/// A page cannot load other files, so its modules share one scope, in which each top-level name must be unique.
fn remove_imports(modules: &str) -> String {
    let mut is_in_import = false;
    let is_kept = |line: &&str| {
        let is_import = is_in_import || line.starts_with("import ");
        is_in_import = is_import && !line.trim_end().ends_with(';');
        !is_import
    };
    modules.split_inclusive('\n').filter(is_kept).collect()
}
