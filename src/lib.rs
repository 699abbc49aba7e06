//! dwcheck tells you when debug info lies: it runs an x86-64 ELF program, evaluates its DWARF variables, and checks
//! them. `docs/architecture.md` is the map. A module imports only from those in the groups above its own.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("dwcheck traces x86-64 Linux processes, and builds only there");

pub mod addr;
pub mod arch;
pub mod number;
pub mod syntax;

pub mod machine;
pub mod program;

pub mod eval;
pub mod tracee;

pub mod chart;
pub mod engine;
pub mod error;
pub mod expr;

pub mod files;
pub mod finding;
pub mod run;

pub mod baseline;
pub mod source;

pub mod expect;

pub mod analysis;

pub mod toolchain;

pub mod render;

pub mod cli;
