//! A persistent shell on a device that runs all the steps of a command, and owns a temporary directory there.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::interruptible_reader::InterruptibleReader;
use super::{Transport, lock, wait_or_kill};
use crate::os::file::bytes_to_os_str;

/// The timeout for an unresponsive device, after an interrupt or when the shell is closed.
const SHELL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct RemoteShell {
    pub transport: Transport,
    /// The temporary directory on the device; `$dir` in scripts.
    pub temp_directory: String,
    client: Child,
    reader: InterruptibleReader,
    stderr_file: File,
    /// Terminates each script's output. It is random, so that no transferred file contains it.
    delimiter: String,
    _lock: Option<File>,
}

/// What a script wrote to stdout and stderr, and whether it succeeded.
pub struct ScriptOutput {
    pub succeeded: bool,
    pub text: String,
}

/// Quotes `argument`, which may hold any bytes, for a POSIX shell.
pub fn quote_argument(argument: impl AsRef<OsStr>) -> Vec<u8> {
    quote_bytes(argument.as_ref().as_encoded_bytes())
}

fn quote_bytes(bytes: &[u8]) -> Vec<u8> {
    // Only a NUL cannot be quoted, and no argument or path holds one.
    shlex::bytes::Quoter::new().allow_nul(true).quote(bytes).unwrap_or_default().into()
}

pub fn quote_arguments<W: AsRef<OsStr>>(arguments: impl IntoIterator<Item = W>) -> Vec<u8> {
    arguments.into_iter().map(quote_argument).collect::<Vec<_>>().join(&b' ')
}

impl RemoteShell {
    /// Connects over `transport`. For ADB it first waits for the device lock.
    pub fn open(transport: &Transport, is_interrupted: fn() -> bool) -> Result<RemoteShell> {
        let lock = if let Transport::Adb(serial) = transport {
            Some(lock::lock_device(serial, is_interrupted)?)
        } else {
            None
        };
        let stderr_file = tempfile::tempfile().context("cannot create a temporary file")?;
        let mut command = transport.build_command("sh", &[]);
        let mut client =
            transport.spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr_file.try_clone()?))?;
        let reader = InterruptibleReader::new(
            client.stdout.take().context("the client has no stdout")?,
            is_interrupted,
            SHELL_TIMEOUT,
        );
        let mut shell = RemoteShell {
            transport: transport.clone(),
            temp_directory: String::new(),
            client,
            reader,
            stderr_file,
            delimiter: format!("corewait-{:016x}", RandomState::new().hash_one(0)),
            _lock: lock,
        };
        // This also consumes any output of the login scripts.
        shell.run_script(include_str!("shell.sh"))?;
        let parent_directories = if transport.is_adb() { "/data/local/tmp" } else { "" };
        let output = shell.run_script(format!(
            r#"create_temp_directory {parent_directories} "${{TMPDIR:-/tmp}}" /tmp /var/tmp ~ && echo "$dir""#
        ))?;
        ensure!(output.succeeded, "{transport} has no writable directory that allows execution; set TMPDIR there");
        shell.temp_directory = output.text.trim_end().into();
        Ok(shell)
    }

    pub fn run_script(&mut self, script: impl AsRef<[u8]>) -> Result<ScriptOutput> {
        let mut bytes = Vec::new();
        let succeeded = self.stream_script(script.as_ref(), &mut bytes)?;
        Ok(ScriptOutput { succeeded, text: String::from_utf8_lossy(&bytes).into() })
    }

    /// Returns the output of `script`. If it fails, the error names `action`.
    pub fn run_checked(&mut self, action: &str, script: impl AsRef<[u8]>) -> Result<String> {
        let ScriptOutput { succeeded, text } = self.run_script(script)?;
        ensure!(
            succeeded,
            "cannot {action} on {}: {}",
            self.transport,
            text.trim().lines().next_back().unwrap_or("no reason given")
        );
        Ok(text)
    }

    /// Writes `content` to the file `name` in the temporary directory. For small files only.
    pub fn write_file(&mut self, name: &str, content: &[u8]) -> Result<()> {
        // Where printf is not built in, one argument holds at most 128 KiB.
        let chunks = content.chunks(1 << 16).map(quote_bytes).collect::<Vec<_>>().join(&b' ');
        self.run_checked(
            "write a file",
            [b"printf %s ", &chunks[..], format!(r#" > "$dir/{name}""#).as_bytes()].concat(),
        )?;
        Ok(())
    }

    /// Copies `program` into the temporary directory under the same file name, and returns its remote path.
    pub fn push_program(&mut self, program: &Path) -> Result<PathBuf> {
        let file = File::open(program).with_context(|| format!("cannot read {}", program.display()))?;
        let size = file.metadata()?.len();
        // Uses a separate connection, so that a failure cannot make the shell execute the file's bytes.
        let command_line = [b"cat > ", &quote_argument(format!("{}/pushed", self.temp_directory))[..]].concat();
        let mut command = self.transport.build_command(bytes_to_os_str(&command_line), &[]);
        self.transport
            .spawn(command.stdin(file).stdout(Stdio::null()).stderr(self.stderr_file.try_clone()?))?
            .wait()?;
        // `Path::join` would use the host's separator.
        let mut path = PathBuf::from(format!("{}/bin/", self.temp_directory));
        path.as_mut_os_string().push(program.file_name().unwrap_or_default());
        let verify_script =
            format!(r#"[ $(wc -c < "$dir/pushed") = {size} ] && chmod 700 "$dir/pushed" && mkdir -p "$dir/bin""#);
        if !self
            .run_script([verify_script.as_bytes(), br#" && mv "$dir/pushed" "#, &quote_argument(&path)].concat())?
            .succeeded
        {
            return Err(self
                .transport
                .build_error(&format!("cannot copy {} to", program.display()), &mut self.stderr_file));
        }
        Ok(path)
    }

    /// Copies the regular file `remote_path` to `local_path`. Returns `false` and leaves no file if it is unreadable.
    pub fn pull_file(&mut self, remote_path: impl AsRef<OsStr>, local_path: &Path) -> Result<bool> {
        let error_context = || format!("cannot write {}", local_path.display());
        fs::create_dir_all(local_path.parent().unwrap_or(local_path)).with_context(error_context)?;
        let mut file = BufWriter::new(File::create(local_path).with_context(error_context)?);
        let succeeded = self.stream_script(
            &[b"file=", &quote_argument(remote_path)[..], br#"; [ -f "$file" ] && cat "$file""#].concat(),
            &mut file,
        )?;
        if succeeded { file.flush() } else { fs::remove_file(local_path) }.with_context(error_context)?;
        Ok(succeeded)
    }

    fn stream_script(&mut self, script: &[u8], output: &mut impl Write) -> Result<bool> {
        let trailer = format!("\n}} < /dev/null 2>&1; printf '\\n%s %s\\n' {} $?\n", self.delimiter);
        // A write error is detected below, as end of file.
        _ = self.client.stdin.as_mut().map(|input| input.write_all(&[b"{ ", script, trailer.as_bytes()].concat()));
        let (mut line, mut newline) = (Vec::new(), &b""[..]);
        loop {
            line.clear();
            if let Err(error) = self.reader.read_until(b'\n', &mut line) {
                bail!("{} {error}", self.transport);
            }
            let Some(text) = line.strip_suffix(b"\n") else { return Err(self.build_connection_error()) };
            if let Some(status) = text.strip_prefix(self.delimiter.as_bytes()) {
                return Ok(status.trim_ascii() == b"0");
            }
            // The newline before the delimiter is not part of the script's output.
            output
                .write_all(newline)
                .and_then(|()| output.write_all(text))
                .context("cannot store the device's output")?;
            newline = b"\n";
        }
    }

    pub fn build_connection_error(&mut self) -> anyhow::Error {
        self.transport.build_error(
            if self.temp_directory.is_empty() { "cannot reach" } else { "lost the connection to" },
            &mut self.stderr_file,
        )
    }
}

impl Drop for RemoteShell {
    /// End of file on stdin triggers the shell's cleanup trap.
    fn drop(&mut self) {
        self.client.stdin = None;
        _ = wait_or_kill(&mut self.client, SHELL_TIMEOUT);
    }
}
