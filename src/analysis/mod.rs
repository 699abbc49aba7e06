//! The jobs. Each takes a program and gives a report or records; none prints.

pub mod check;
pub mod coverage;
pub mod dexter;
pub mod diff;
pub mod explain;
pub mod lint;
pub mod locs;
pub mod replay;
pub mod salvage;
pub mod standalone;
pub mod timeline;
pub mod trace;
pub mod var;
pub mod watchlist;

use crate::finding::Report;
use crate::run::{Ending, Options, Outcome};
use crate::tracee::STOP_LIMIT;

/// What an observer works out once for each site.
pub struct BySite<T>(Vec<Option<T>>);

impl<T> Default for BySite<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> BySite<T> {
    #[inline]
    pub fn get(&self, site: usize) -> Option<&T> {
        self.0.get(site)?.as_ref()
    }

    pub fn insert(&mut self, site: usize, plan: T) {
        self.0.resize_with(self.0.len().max(site + 1), || None);
        self.0[site] = Some(plan);
    }
}

impl Report {
    /// The start of the report on a run.
    pub fn of_run(outcome: &Outcome, options: &Options<'_>) -> Self {
        let (program_exit, shortfall) = match outcome.ending {
            Ending::Exited(exit) => (Some(exit), None),
            Ending::StepLimit => {
                (None, Some(format!("the run hit the limit of {} steps (--max-steps)", outcome.steps)))
            }
            Ending::Timeout => {
                let seconds = options.timeout.unwrap_or_default().as_secs_f64();
                (None, Some(format!("the run hit the time limit of {seconds} s (--timeout)")))
            }
            Ending::Stopped => (
                None,
                Some(format!("the program stopped itself, and nothing continued it in {} s", STOP_LIMIT.as_secs())),
            ),
            Ending::Interrupted => (None, Some("the run was interrupted".into())),
        };
        let shortfalls = shortfall.into_iter().chain(outcome.damage.iter().cloned()).collect();
        Self { steps: outcome.steps, program_exit, shortfalls, ..Self::default() }
    }
}
