//! Buffered standard output, with color and a width limit only on a terminal.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::style;
use crate::recording::Caveat;

/// The width of a terminal that does not report its size.
const DEFAULT_WIDTH: usize = 80;

pub struct Output {
    writer: BufWriter<StdoutLock<'static>>,
    use_color: bool,
    /// The terminal width in columns. `None` for a file or a pipe.
    pub width: Option<usize>,
}

/// Calls `write` with locked standard output, then flushes it.
pub fn write_stdout(write: impl FnOnce(&mut Output) -> io::Result<()>) -> io::Result<()> {
    let stdout = io::stdout();
    let columns = || terminal_size::terminal_size_of(&stdout).map_or(DEFAULT_WIDTH, |(width, _)| width.0.into());
    let mut out = Output {
        writer: BufWriter::with_capacity(1 << 16, stdout.lock()),
        use_color: AutoStream::choice(&stdout) != ColorChoice::Never,
        width: stdout.is_terminal().then(columns),
    };
    write(&mut out)?;
    out.flush()
}

/// If stderr is a terminal, overwrites its current line with `line` and moves the cursor to column 0.
pub fn print_status(line: &str) {
    if io::stderr().is_terminal() {
        _ = write!(io::stderr(), "\r\x1b[K{line}\r");
    }
}

impl Output {
    /// Returns `text` in `style` if color is enabled, and unstyled otherwise.
    pub fn apply_style<T: Display>(&self, style: Style, text: T) -> impl Display + use<T> {
        let style = if self.use_color { style } else { Style::new() };
        fmt::from_fn(move |formatter| write!(formatter, "{style}{text}{style:#}"))
    }

    /// Writes `label: text`. On a terminal, `text` wraps at spaces with a hanging indent.
    pub fn write_labeled(&mut self, style: Style, label: &str, text: &str) -> io::Result<()> {
        write!(self, "{}", self.apply_style(style, format_args!("{label}:")))?;
        let indent = label.width() + 1;
        let mut column = indent;
        for word in text.split(' ') {
            let length = 1 + word.width();
            if column > indent && self.width.is_some_and(|width| column + length > width) {
                write!(self, "\n{:indent$}", "")?;
                column = indent;
            }
            write!(self, " {word}")?;
            column += length;
        }
        writeln!(self)
    }

    /// Writes one `caveat:` line per element of `caveats`.
    pub fn write_caveats(&mut self, caveats: &[Caveat]) -> io::Result<()> {
        caveats.iter().try_for_each(|caveat| self.write_labeled(style::WARNING, "caveat", &caveat.message))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
