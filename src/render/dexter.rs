//! The lines that Dexter prints, for the lit tests that match them with FileCheck.

use std::io::{self, Write};

use super::{Section, inert};
use crate::report::DexterResult;

pub fn write(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    let name = |path: &str| inert(path.rsplit('/').next().unwrap_or(path)).into_owned();
    for section in sections {
        if section.report.dexter_results.is_empty() {
            return Err(io::Error::other(format!(
                "--format dexter is for Dexter's tests, and {} has none",
                section.name()
            )));
        }
        for result in &section.report.dexter_results {
            match result {
                DexterResult::Score { file, score } => {
                    writeln!(out, "{}: ({})", name(file), format!("{score:.4}").to_lowercase())?
                }
                DexterResult::Metrics { file, metrics } => {
                    writeln!(out, "{}: ", name(file))?;
                    for (name, value) in metrics {
                        writeln!(out, "{name}: {value}")?;
                    }
                }
            }
        }
    }
    Ok(())
}
