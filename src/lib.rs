//! dwcheck tells you when debug info lies: it runs an x86-64 ELF program, evaluates its DWARF variables, and checks
//! them. As a library, it loads a program, steps it and reads its variables:
//!
//! ```
//! use std::ops::ControlFlow;
//!
//! use dwcheck::{Binary, Reading};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("less");
//! # std::process::Command::new("cc").arg("fixtures/compiled/less.s").arg("-o").arg(&path).status()?;
//! let mut readings = Vec::new();
//! Binary::load(path)?.step("compare", &[], |step| {
//!     if step.line() == Some(4) {
//!         readings.extend(step.read("c"));
//!     }
//!     ControlFlow::Continue(())
//! })?;
//! assert_eq!(readings, [Reading::Value("1".into()), Reading::Value("1".into())]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("dwcheck traces x86-64 Linux processes, and builds only there");

pub use api::{Binary, Reading, Step};
pub use error::Error;

// A module imports only from the groups above its own; `docs/architecture.md` is the map.
mod addr;
mod limits;
mod number;
mod syntax;
mod table;

mod files;
mod x86;

mod machine;
mod program;

mod eval;
mod tracee;

mod engine;
mod expr;
mod source;

mod run;

mod query;

mod report;

mod expect;

mod checks;
mod compiler;

mod charts;
mod coverage;
mod diff;
mod explore;
mod replay;
mod timeline;

mod ir;
mod salvage;

mod catalog;
mod error;

mod api;
mod jobs;

mod render;

mod prompt;

mod cli;

/// For the binary and the tests. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cli::main;
    pub use crate::coverage::Coverage;
    pub use crate::engine::fast::Features;
    pub use crate::engine::{Bounds, Engine, Written};
    pub use crate::expect::{Expectation, dexter::Test, dexter::Whereabouts, llvm::DebugValue, read::from_file};
    pub use crate::expr::Expr;
    pub use crate::jobs::standalone::{Setting, evaluate};
    pub use crate::machine::Machine;
    pub use crate::number::{Kind, Number};
    pub use crate::program::{Loader, assemble::Assembled};
    pub use crate::report::baseline::Baseline;
    pub use crate::source::Source;
    pub use crate::tracee::registers::{Extended, X87_PARTS};
    pub use crate::tracee::{Launch, Output, Stepped, procfs};
    pub use crate::x86::Reg;
}
