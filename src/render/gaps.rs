//! Why readings were not checked, and whose they are.

use std::io::{self, Write};

use super::inert;
use crate::report::Gaps;

const MAX_VARIABLES: usize = 5;

pub fn write(out: &mut dyn Write, gaps: &Gaps) -> io::Result<()> {
    if gaps.by_reason.is_empty() {
        return Ok(());
    }
    writeln!(out, "Readings that were not checked, because:")?;
    for (reason, count) in &gaps.by_reason {
        writeln!(out, "{count:>10}  {}", reason.explanation())?;
    }
    writeln!(out, "The least checked variables:")?;
    for gap in gaps.by_variable.iter().take(MAX_VARIABLES) {
        let row =
            format!("{:>10}  {} in {}, of {}", gap.unchecked, gap.variable, gap.function, gap.checked + gap.unchecked);
        writeln!(out, "{}", inert(&row))?;
    }
    writeln!(out)
}
