//! Noting what each stop shows, without judging it.

use super::Visitor;
use super::lldb::LldbStop;
use crate::checks::{Context, Error};
use crate::expect::dexter::{Demand, Test};
use crate::report::{DebuggerStop, StopFrame, Watched};

/// Dexter itself gives up after 1,000.
const MAX_STOPS: usize = 100_000;

pub struct Survey<'s>(pub &'s mut Vec<DebuggerStop>);

impl Visitor for Survey<'_> {
    fn visit<'a>(
        &mut self,
        test: &Test,
        stop: &LldbStop<'_, 'a>,
        checks: &[(usize, usize)],
        _: &mut Context<'_, 'a>,
    ) -> Result<(), Error> {
        if self.0.len() == MAX_STOPS {
            return Err(Error::TooManyStops(MAX_STOPS));
        }
        let mut frames = Vec::new();
        for (depth, level) in stop.levels.iter().enumerate() {
            let routine = level.point.scope.routine();
            let demangled = routine.linkage_name.as_ref().map(|name| addr2line::demangle_auto(name.into(), None));
            frames.push(StopFrame {
                function: demangled.map_or_else(|| routine.name.clone(), Into::into),
                file: level.point.line.map_or_default(|at| at.file.name.clone()),
                line: stop.line(depth),
                column: level.point.column().unwrap_or(0),
            });
        }
        let mut watched = Vec::new();
        for &(check, depth) in checks {
            let (scope, exprs) = match &test.checks[check].demand {
                Demand::Watch { expr, .. } => (None, vec![expr.clone()]),
                Demand::Everything { scope, .. } => (Some(scope.clone()), stop.variables(depth, scope)),
                _ => (None, Vec::new()),
            };
            let values = exprs.iter().map(|expr| stop.tree(depth, expr)).collect();
            watched.push(Watched { check, depth, scope, values });
        }
        self.0.push(DebuggerStop { frames, watched });
        Ok(())
    }
}
