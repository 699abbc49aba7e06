//! `explore`: choosing inputs for a source's functions, and keeping those whose behaviour is defined. Nothing here judges
//! debug info; `docs/explore.md` gives the rules.

pub mod callable;
pub mod generator;
pub mod reproducer;
mod script;
mod search;
mod seeds;
mod signature;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

use callable::{Callable, Input};
pub use script::{Call, Player};
use search::Search;
use seeds::Harvest;
use values::Inventor;

use crate::compiler::harness::{Builds, Linkage, Role};
use crate::program::Program;
use crate::program::function::Function;
use crate::report::{Dropped, NotCalled};
use crate::tracee::{self, Launch, Output};
use crate::{compiler, files, run};

/// The run of `main` that gives the seeds is ended after this long.
const SEEDING_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the program that calls the functions does not start: {}", .0.trim_end())]
    NotStarted(String),
    #[error(transparent)]
    Compiler(#[from] compiler::Error),
    #[error(transparent)]
    File(#[from] files::Error),
    #[error(transparent)]
    Run(#[from] run::Error),
}

#[derive(Clone, Copy)]
pub struct Options {
    pub seed: u64,
    /// How many calls of each function are judged, beyond those that reach a new block.
    pub calls: usize,
    pub keeps_floats_finite: bool,
}

/// How many of each function's calls were dropped, for each reason.
pub type Drops = Vec<BTreeMap<Dropped, u64>>;

pub fn symbol_of<'a>(function: &'a Function<'a>) -> &'a str {
    let routine = function.root().routine();
    routine.linkage_name.as_deref().unwrap_or(&routine.name)
}

/// Tells how a function of the reference's object file is called, or why it is not.
pub fn callable_of<'a>(function: &'a Function<'a>, linkage: &Linkage) -> Result<Callable, NotCalled> {
    if !function.is_external() || !linkage.exported.contains(symbol_of(function)) {
        return Err(NotCalled::Private);
    }
    let mut callable = signature::callable_of(function, symbol_of(function))?;
    callable.constants = values::constants_of(function);
    Ok(callable)
}

/// Adds the constants of the optimized build, where callees are inlined and expressions are salvaged.
pub fn add_constants<'a>(callables: &mut [Callable], target: &'a Program<'a>) {
    let by_symbol: BTreeMap<&str, &Function<'_>> =
        target.functions().into_iter().map(|function| (symbol_of(function), function)).collect();
    for callable in callables {
        if let Some(function) = by_symbol.get(&*callable.symbol) {
            callable.constants.extend(values::constants_of(function));
        }
    }
}

impl<'p> Player<'p> {
    fn inventor(&self, function: usize, options: Options) -> Inventor<'p> {
        Inventor::new(&self.callables[function], options.keeps_floats_finite, options.seed)
    }

    /// The inputs that each function gets when the reference runs its `main`.
    pub fn seeds<'a>(&self, reference: &'a Program<'a>) -> Result<Vec<Vec<Input>>, Error> {
        let mut harvest = Harvest::new(self.callables, reference);
        if let Some(function) = self.callables.iter().position(Callable::is_main) {
            self.write_script(&[Call { function, input: Input::new() }])?;
            let launch = Launch {
                program: reference.path.clone(),
                arguments: Builds::playing(&self.script_path(), self.arguments),
                input: tracee::Input::Nothing,
                output: Output::Discarded,
                ..Launch::default()
            };
            let options = run::Options { limits: self.limits.with_timeout(SEEDING_TIME), ..run::Options::default() };
            run::run(reference, launch, &options, &mut harvest)?;
        }
        Ok(harvest.seeds)
    }

    /// Searches for the inputs of the functions that `is_wanted`, and leaves a script of those that are to be judged.
    pub fn search(
        &self,
        seeds: Vec<Vec<Input>>,
        options: Options,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Result<(Vec<Call>, Drops), Error> {
        let start = |(function, seeds)| {
            Search::new(&self.callables[function], self.inventor(function, options), seeds, options.calls)
        };
        let mut searches: Vec<Search<'_>> = seeds.into_iter().enumerate().map(start).collect();
        let wanted: Vec<usize> = (0..searches.len()).filter(|function| is_wanted(*function)).collect();
        while wanted.iter().any(|function| !searches[*function].is_over()) {
            let mut calls = Vec::new();
            for &function in &wanted {
                calls.extend(searches[function].next_round().into_iter().map(|input| Call { function, input }));
            }
            self.write_script(&calls)?;
            let fates = self.try_script(Role::Sanitized, calls.len())?;
            for (call, fate) in calls.into_iter().zip(fates) {
                searches[call.function].take(call.input, fate);
            }
        }
        let mut calls = Vec::new();
        for (function, search) in searches.iter_mut().enumerate() {
            calls.extend(search.chosen().into_iter().map(|input| Call { function, input }));
        }
        let mut drops: Drops = searches.into_iter().map(|search| search.dropped).collect();
        let calls = self.confirm(calls, |call, reason| *drops[call.function].entry(reason).or_default() += 1)?;
        Ok((calls, drops))
    }

    /// Leaves a script of some calls and of plainer ones like them, with each function's plainest first.
    pub fn with_plainer(&self, calls: &[Call], options: Options) -> Result<Vec<Call>, Error> {
        let mut all = calls.to_vec();
        for Call { function, input } in calls {
            let plainer = self.inventor(*function, options).plainer(input);
            all.extend(plainer.into_iter().map(|input| Call { function: *function, input }));
        }
        all.sort_by_cached_key(|call| {
            (call.function, self.callables[call.function].oddness(&call.input), call.input.clone())
        });
        all.dedup();
        self.confirm(all, |_, _| {})
    }
}
