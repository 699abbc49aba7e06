use std::process::ExitCode;

fn main() -> ExitCode {
    dwcheck::cli::main(std::env::args_os()).into()
}
