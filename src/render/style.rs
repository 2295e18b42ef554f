//! Terminal styles. Color never carries information that the text lacks.

use anstyle::{AnsiColor, Style};

use crate::attribution::Cause;

pub const PLAIN: Style = Style::new();
pub const DIM: Style = Style::new().dimmed();
pub const BOLD: Style = Style::new().bold();
pub const SOURCE: Style = AnsiColor::Blue.on_default().bold();
pub const SUCCESS: Style = AnsiColor::Green.on_default().bold();
pub const FAILURE: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();

pub fn get_cause_style(cause: Cause) -> Style {
    let color = match cause {
        Cause::Mem => AnsiColor::Red,
        Cause::Branch => AnsiColor::Yellow,
        Cause::Dep => AnsiColor::Magenta,
        Cause::Fe => AnsiColor::Cyan,
        Cause::Busy => AnsiColor::Green,
        Cause::Kernel => AnsiColor::Blue,
        Cause::Unknown => AnsiColor::BrightBlack,
    };
    color.on_default()
}
