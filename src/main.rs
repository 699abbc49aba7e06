use std::process::ExitCode;

fn main() -> ExitCode {
    dwcheck::internal::main(std::env::args_os()).into()
}
