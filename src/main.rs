use std::process::ExitCode;

fn main() -> ExitCode {
    inferplan::cli::main()
}
