//! The checks, and the one driver that runs any set of them over a program.
//!
//! A check says which code it wants to see, plans its work once for each site, does that work at each step there, and
//! tells the [`Collector`] what it finds. Checks share only the [`Context`] and a site's subjects, and are called in the
//! order in which they were added, so one that reads what another writes is added after it.

mod assignments;
pub mod bools;
pub mod call_sites;
pub mod cause;
pub mod dexter;
mod driver;
pub mod evidence;
pub mod expectations;
pub mod initializers;
pub mod leftovers;
pub mod lint;
pub mod locations;
mod passages;
mod relation;
pub mod steadiness;
pub mod trace;
pub mod unwinding;

use std::ops::ControlFlow;

use rustc_hash::FxHashSet;

pub use driver::{Driver, MOVED_LINE, Subjects};
pub use relation::{Relation, Truths};

use crate::eval::modules::Modules;
use crate::program::Program;
use crate::program::die::DieId;
use crate::program::function::Function;
use crate::program::stops::Point;
use crate::program::unit::Unit;
use crate::program::variable::Variable;
use crate::query::{self, Region, Subject, Watchlist};
use crate::report::{Collector, Place};
use crate::run::{self, Ending, Interest, Site, Step};
use crate::source::Sources;
use crate::{expect, program};
use passages::Passages;
use trace::Trace;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Run(#[from] run::Error),
    #[error(transparent)]
    Program(#[from] program::Error),
    #[error(transparent)]
    Query(#[from] query::Error),
    #[error(transparent)]
    Expect(#[from] expect::Error),
    #[error("the test makes more than {0} stops, which is too many to list or to fill in from")]
    TooManyStops(usize),
    /// What was asked for may well be in the debug info that cannot be read.
    #[error("{error}\nnote: {damage}")]
    Hidden { error: Box<Error>, damage: String },
    #[error("cannot write the report: {0}")]
    Output(#[from] std::io::Error),
}

impl Error {
    /// Adds a note if some of the debug info of `programs` is missing or damaged.
    pub fn noting_damage<'a>(self, programs: &[&'a Program<'a>]) -> Self {
        let damage = programs.iter().flat_map(|program| program.damage()).next();
        let absence = || Some(programs.first()?.require_debug_info().err()?.to_string());
        match damage.or_else(absence) {
            Some(damage) => Self::Hidden { error: Box::new(self), damage },
            None => self,
        }
    }
}

/// What a check makes of one step: the run goes on, or ends there.
pub type Flow = Result<ControlFlow<()>, Error>;
pub const GO_ON: Flow = Ok(ControlFlow::Continue(()));

/// What a job gives to all its checks.
#[derive(Clone, Copy)]
pub struct Inputs<'c> {
    pub sources: &'c Sources,
    pub region: &'c Region,
    /// The words of the command that built the program, if we ran it.
    pub build_command: &'c [String],
    /// This gathers what a page draws, if one was asked for.
    pub trace: Option<&'c Trace>,
}

/// What the checks of one run share.
pub struct Context<'c, 'a> {
    pub inputs: Inputs<'c>,
    pub collector: Collector,
    /// What the source alone shows. It is held back to the end, since another check may tell the same fault better.
    source_faults: Collector,
    passages: Passages<'c>,
    /// The modules in scope so far.
    pub programs: Vec<&'a Program<'a>>,
    /// The expressions that were asked for by name, if any were.
    pub watchlist: Option<Watchlist<'c, 'a>>,
    /// The declarations and the names that written expectations are about. Those need no other oracle.
    pub expected_variables: FxHashSet<DieId>,
    pub expected_names: FxHashSet<String>,
    /// How many tests may still need more of the run. A test that is over ends the run only if it was the last.
    pub open_tests: usize,
    /// The last step at which a call site was found wrong. A value that rests on it is then no second fault.
    pub last_wrong_argument: Option<u64>,
}

impl<'a> Context<'_, 'a> {
    pub fn place(&self, step: &Step<'_, 'a>, point: Point<'a>, variable: &str) -> Place {
        Place::in_run(step, point, self.inputs.sources).of_variable(variable)
    }

    /// Whether the source's own evidence is to be sought for a variable: it was asked for, or all were, and no written
    /// expectation is about it.
    fn is_open_to_judge(&self, variable: &Variable<'a>) -> bool {
        !self.expected_variables.contains(&variable.origin.id())
            && self.watchlist.as_ref().is_none_or(|watchlist| watchlist.request.has_variable(&variable.name))
    }

    /// The functions that have such a variable.
    fn functions_to_judge(&self, program: &'a Program<'a>) -> Vec<&'a Function<'a>> {
        let has_variable = |function: &&'a Function<'a>| {
            let scopes = function.scopes().filter(|scope| self.inputs.region.has_routine(*scope));
            scopes.flat_map(|scope| scope.variables()).any(|variable| self.is_open_to_judge(variable))
        };
        let is_searched = |unit: &'a Unit<'a>| passages::is_searched(unit, self.inputs.sources);
        let subjects = self.watchlist.iter().flat_map(|watchlist| watchlist.request.subjects.values());
        let names: Vec<&str> = subjects.map(|subject| subject.text.as_str()).collect();
        // Decoding every function of a large program takes longer than the run.
        let mut functions = if let Some((file, line)) = &self.inputs.region.line {
            program.breakpoints(file, *line).unwrap_or_default().iter().map(|stop| stop.function()).collect()
        } else if !names.is_empty() {
            program.functions_naming(&names)
        } else {
            let units = program.units().iter().filter(|unit| is_searched(unit));
            return units.flat_map(|unit| unit.functions()).filter(has_variable).collect();
        };
        let mut seen = FxHashSet::default();
        functions
            .retain(|function| seen.insert(function.id()) && is_searched(function.unit()) && has_variable(function));
        functions
    }

    /// The subjects that `var` shows at an instruction, whether or not a statement starts there.
    pub fn shown_at(&mut self, site: &NewSite<'_, 'a>) -> Vec<Subject<'a>> {
        self.watchlist.as_mut().map_or(Vec::new(), |watchlist| watchlist.shown_at(site.site, site.modules))
    }
}

/// Which variables a check judges.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    /// Those that the driver gives it.
    Subjects,
    /// All of the program's that it can.
    Program,
}

impl Search {
    /// What is to be judged by its own location at a site's stops.
    fn subjects<'a>(self, new: &NewSite<'_, 'a>, context: &Context<'_, 'a>) -> Vec<Subject<'a>> {
        match self {
            Self::Subjects => new.subjects.iter().filter(|subject| subject.replacement.is_none()).cloned().collect(),
            Self::Program => context.inputs.region.locals_at(new.site),
        }
    }
}

/// A module that has been loaded for the first time.
pub struct NewModule<'m, 'a> {
    pub program: &'a Program<'a>,
    pub modules: &'m Modules<'a>,
    pub interest: &'m mut Interest<'a>,
}

/// A site that the run has reached for the first time.
pub struct NewSite<'s, 'a> {
    pub site: &'s Site<'a>,
    pub modules: &'s Modules<'a>,
    /// What is to be judged at the site's stops. A check can add to it for those that come after it.
    pub subjects: Vec<Subject<'a>>,
}

/// Which hits of a site a check has to be shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// Those to which a call, a return or an indirect jump leads. The others are still counted as steps.
    Arrivals,
    EveryHit,
}

pub trait Check<'a> {
    /// What the check works out once for each site.
    type Plan;

    /// Adds the code that it wants to see.
    fn watch(&mut self, _module: &mut NewModule<'_, 'a>, _context: &mut Context<'_, 'a>) -> Result<(), Error> {
        Ok(())
    }

    /// A new thread, in a child process, goes on in the calls that another has under way.
    fn fork(&mut self, _parent: u32, _child: u32) {}

    /// No more modules can come. This is the time to object to names that were not found.
    fn all_loaded(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Gives `None` if there is nothing to do at a site.
    fn plan(&mut self, site: &mut NewSite<'_, 'a>, context: &mut Context<'_, 'a>) -> Result<Option<Self::Plan>, Error>;

    fn observe(&mut self, step: &Step<'_, 'a>, plan: &Self::Plan, context: &mut Context<'_, 'a>) -> Flow;

    /// What the check needs of a site after its first [`driver::SAMPLED_HITS`] hits.
    fn later_need(&self, _plan: &Self::Plan) -> Need {
        Need::EveryHit
    }

    /// The check will not be shown a site again.
    fn leave(&mut self, _plan: &Self::Plan) {}

    /// The program is about to run by itself. A check that prints must flush, so that their outputs stay in order.
    fn pause(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Reports what can be told only once the run is over.
    fn finish(&mut self, _ending: Ending, _context: &mut Context<'_, 'a>) {}
}

/// Gives `None` for a plan with nothing in it.
pub fn unless_empty<T>(plan: Vec<T>) -> Result<Option<Vec<T>>, Error> {
    Ok(if plan.is_empty() { None } else { Some(plan) })
}
