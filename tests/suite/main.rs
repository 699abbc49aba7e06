//! The first tier needs only Rust and a C compiler. The second, behind the `peers` feature, needs what
//! `scripts/install-peers` installs.

mod bad_input;
mod commands;
mod continuous_integration;
mod corpus;
mod diff;
mod evaluator;
mod expectations;
mod fuzz;
mod initializers;
mod installation;
mod lint;
mod lock_step;
mod peer_formats;
#[cfg(feature = "peers")]
mod peers;
mod process;
mod prompt;
mod salvage;
mod support;
mod verdicts;
