//! Saves an HTML page to a file, or opens it in a browser.

use std::io::{Write, stderr};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use crate::os::host::DEFAULT_BROWSER;
use crate::storage::OutputKind;
use crate::text::escape_unprintable;

/// A launcher that is still running after this timeout is assumed to have opened the page.
const LAUNCH_TIMEOUT_MS: u64 = 1500;
const POLL_INTERVAL_MS: u64 = 10;

pub fn save_page(file: &Path, page: &str) -> Result<()> {
    OutputKind::Page.write_file(file, page.as_bytes())?;
    _ = writeln!(stderr(), "wrote {}", escape_unprintable(file.as_os_str().as_encoded_bytes()));
    Ok(())
}

/// Opens `page` from a private temporary file, which is not deleted, because the browser reads it later.
pub fn open_page(page: &str) -> Result<()> {
    let file = tempfile::Builder::new().prefix("corewait-").suffix(".html").tempfile();
    let (_, path) = file.context("cannot create a temporary file; use --html FILE")?.keep()?;
    fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))?;
    let browser =
        env::var("BROWSER").ok().filter(|browser| !browser.trim().is_empty()).unwrap_or(DEFAULT_BROWSER.into());
    let error_context = || format!("open {} yourself, or set BROWSER; cannot start {browser}", path.display());
    launch_browser(&browser, &path).with_context(error_context)?;
    _ = writeln!(stderr(), "opened {}", escape_unprintable(path.as_os_str().as_encoded_bytes()));
    Ok(())
}

fn launch_browser(browser: &str, page: &Path) -> Result<()> {
    let tokens = shlex::split(browser).unwrap_or_default();
    let (program, args) = tokens.split_first().context("it is not a command")?;
    let mut command = Command::new(program);
    command.args(args.iter().filter(|arg| *arg != "%s")).arg(page);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    for _ in 0..LAUNCH_TIMEOUT_MS / POLL_INTERVAL_MS {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "{status}");
            break;
        }
        thread::sleep(Duration::from_millis(POLL_INTERVAL_MS));
    }
    Ok(())
}
