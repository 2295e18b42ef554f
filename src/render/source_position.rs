//! Short forms of paths and source positions.

/// Returns the last component of `path`. A pseudo-path such as `//anon` or `[kernel]` is returned unchanged.
pub fn extract_file_name(path: &str) -> &str {
    if path.starts_with(['[']) || path.starts_with("//") { path } else { path.rsplit('/').next().unwrap_or(path) }
}

/// Formats a position as `sort.c:12`. Rust's file names repeat, so theirs start at the crate: `core/slice/mod.rs:848`.
pub fn format_source_position(file: &str, line: u32) -> String {
    let Some((package, module)) = file.rsplit_once("/src/").filter(|_| file.ends_with(".rs")) else {
        return format!("{}:{line}", extract_file_name(file));
    };
    let package = extract_file_name(package);
    let is_version = |suffix: &str| suffix.split_once('.').is_some_and(|(major, _)| major.parse::<u32>().is_ok());
    let version_start = package.match_indices('-').find(|(index, _)| is_version(&package[index + 1..]));
    format!("{}/{module}:{line}", &package[..version_start.map_or(package.len(), |(index, _)| index)])
}
