//! `stats`: the coverage of a program or a build tree, and how it has changed since an earlier one's.

use std::collections::BTreeSet;
use std::path::Path;

use super::Named;
use super::project::tree;
use crate::coverage::Coverage;
use crate::coverage::changes::{Changes, Threshold};
use crate::error::Error;
use crate::files;
use crate::limits::Limits;
use crate::program::Loader;
use crate::query::Region;
use crate::report::Report;

/// An earlier result, another binary or another tree, and how much coverage may be lost since.
pub struct Earlier<'e> {
    pub path: &'e Path,
    pub threshold: Threshold,
}

pub struct Measured {
    pub coverage: Coverage,
    pub changes: Option<Changes>,
    pub report: Report,
}

pub fn run(named: &Named, region: &Region, earlier: Option<Earlier<'_>>) -> Result<Measured, Error> {
    let mut damage = Vec::new();
    // The build that is measured last is the one that the report is about.
    let mut producers = BTreeSet::new();
    let mut measure = |path: &Path| {
        let paths = if path.is_dir() { tree::binaries_in(path)? } else { vec![path.into()] };
        let loader = Loader::lasting();
        let programs = paths.iter().map(|path| loader.open(path)).collect::<Result<Vec<_>, _>>()?;
        programs.iter().try_for_each(|program| program.require_debug_info())?;
        region.verify_function(&programs)?;
        let coverage = Coverage::of(&programs, region);
        damage.extend(programs.iter().flat_map(|program| program.damage()));
        producers = programs.iter().flat_map(|program| program.producers()).collect();
        Ok::<_, Error>(coverage)
    };
    let before = match &earlier {
        Some(Earlier { path, .. }) if files::is_elf(path) || path.is_dir() => Some(measure(path)?),
        Some(Earlier { path, .. }) => Some(Coverage::parse(path, files::text_of(path, &files::read(path)?)?)?),
        None => None,
    };
    let coverage = measure(&named.prepare(Limits::default())?.program)?;
    let changes = before.map(|before| coverage.changes_since(&before));
    let mut report = Report { producers, ..Report::of_listing(damage) };
    if let Some((changes, earlier)) = changes.as_ref().zip(earlier) {
        report.findings = changes.findings(earlier.threshold);
    }
    Ok(Measured { coverage, changes, report })
}
