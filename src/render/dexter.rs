//! The lines that Dexter prints, for the lit tests that match them with FileCheck.

use std::io::{self, Write};

use super::{Section, inert};
use crate::finding::Measure;

pub fn write(out: &mut dyn Write, sections: &[Section<'_>]) -> io::Result<()> {
    let name = |path: &str| inert(path.rsplit('/').next().unwrap_or(path)).into_owned();
    sections.iter().try_for_each(|section| match &section.report.measure {
        Some(Measure::Score(file, score)) => {
            writeln!(out, "{}: ({})", name(file), format!("{score:.4}").to_lowercase())
        }
        Some(Measure::Metrics(file, metrics)) => {
            writeln!(out, "{}: ", name(file))?;
            metrics.iter().try_for_each(|(name, value)| writeln!(out, "{name}: {value}"))
        }
        None => {
            Err(io::Error::other(format!("--format dexter is for Dexter's tests, and {} has none", section.name())))
        }
    })
}
