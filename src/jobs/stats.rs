//! `stats`: a program's coverage, and what has got worse since an earlier one's.

use std::path::Path;

use super::Named;
use crate::coverage::Coverage;
use crate::error::Error;
use crate::files;
use crate::limits::Limits;
use crate::program::Loader;
use crate::query::Region;
use crate::report::Report;

/// An earlier result or another binary, and the points of coverage that may be lost since.
pub struct Earlier<'e> {
    pub path: &'e Path,
    pub threshold: f64,
}

pub fn run(named: &Named, region: &Region, earlier: Option<Earlier<'_>>) -> Result<(Coverage, Report), Error> {
    let mut damage = Vec::new();
    let mut measure = |path: &Path| {
        let program = Loader::lasting().open(path)?;
        program.require_debug_info()?;
        region.verify_function(&[program])?;
        let coverage = Coverage::of(program, region);
        damage.extend(program.damage());
        Ok::<_, Error>(coverage)
    };
    let before = match &earlier {
        Some(Earlier { path, .. }) if files::is_elf(path) => Some(measure(path)?),
        Some(Earlier { path, .. }) => Some(Coverage::parse(path, files::text_of(path, &files::read(path)?)?)?),
        None => None,
    };
    let coverage = measure(&named.prepare(Limits::default())?.program)?;
    let mut report = Report::of_listing(damage);
    if let Some((before, earlier)) = before.zip(earlier) {
        report.findings = coverage.regressions(&before, earlier.threshold);
    }
    Ok((coverage, report))
}
