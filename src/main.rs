use std::process::ExitCode;

fn main() -> ExitCode {
    corewait::cli::main()
}
