use std::process::ExitCode;

/// Reading debug info makes millions of small objects on several threads, for which the C library's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    dwcheck::internal::main(std::env::args_os()).into()
}
