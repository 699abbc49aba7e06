//! Taking the first inputs of each function from the calls that the source's own `main` makes.

use std::ops::ControlFlow;

use super::callable::{Callable, Domain, INTEGER_WORDS, Input};
use crate::eval::modules::Modules;
use crate::machine::Machine;
use crate::program::Program;
use crate::program::function::Function;
use crate::run::{self, Edit, Interest, Observer, Step};
use crate::x86::Reg;
use crate::x86::abi::INTEGER_ARGUMENTS;

const MAX_CALLS: u64 = 16;

pub struct Harvest<'h, 'a> {
    /// Each callable, with its function in the program that is run.
    callables: Vec<(&'h Callable, Option<&'a Function<'a>>)>,
    pub seeds: Vec<Vec<Input>>,
    has_enough: bool,
}

fn argument_word(step: &Step<'_, '_>, index: u64) -> Option<u64> {
    let machine = step.machine();
    match (index.checked_sub(INTEGER_WORDS), INTEGER_ARGUMENTS.get(index as usize)) {
        (Some(vector), _) => machine.word(Reg::vector(vector as u16)),
        (None, Some(reg)) => machine.word(*reg),
        (None, None) => Some(machine.load(step.call.frame + 8 * (index - INTEGER_ARGUMENTS.len() as u64), 8)? as u64),
    }
}

/// What cannot be read is taken to be zero.
fn read_input(step: &Step<'_, '_>, callable: &Callable) -> Input {
    let (mut addresses, mut input) = (vec![0; callable.objects.len()], Input::new());
    for leaf in &callable.leaves {
        let bits = if leaf.object == 0 {
            argument_word(step, leaf.bit_offset / 64).map(|word| u128::from(word) >> (leaf.bit_offset % 64))
        } else {
            let size = (leaf.bit_offset % 8 + u64::from(leaf.width)).div_ceil(8) as usize;
            let address: u64 = addresses[leaf.object];
            step.machine()
                .load(address.wrapping_add(leaf.bit_offset / 8), size)
                .map(|bits| bits >> (leaf.bit_offset % 8))
        };
        input.push(bits.unwrap_or(0) as u64);
        if let Domain::Pointer { object, .. } = leaf.domain {
            addresses[object] = bits.unwrap_or(0) as u64;
        }
    }
    callable.fitted(input)
}

impl<'h, 'a> Harvest<'h, 'a> {
    pub fn new(callables: &'h [Callable], program: &'a Program<'a>) -> Self {
        let function = |callable: &Callable| program.function_at(program.elf.symbol(&callable.symbol)?);
        let seeds = vec![Vec::new(); callables.len()];
        Self {
            callables: callables.iter().map(|callable| (callable, function(callable))).collect(),
            seeds,
            has_enough: false,
        }
    }
}

impl<'a> Observer<'a> for Harvest<'_, 'a> {
    type Error = run::Error;

    fn watch(
        &mut self,
        program: &'a Program<'a>,
        _: &Modules<'a>,
        interest: &mut Interest<'a>,
    ) -> Result<(), run::Error> {
        for function in self.callables.iter().filter_map(|(_, function)| *function) {
            if std::ptr::eq(function.unit().program, program) {
                interest.instruction(function, function.entry);
            }
        }
        Ok(())
    }

    fn observe(&mut self, step: &Step<'_, 'a>) -> Result<ControlFlow<()>, run::Error> {
        let is_here = |function: &'a Function<'a>| std::ptr::eq(function, step.site.code.function);
        if let Some(index) = self.callables.iter().position(|(_, function)| function.is_some_and(is_here)) {
            self.seeds[index].push(read_input(step, self.callables[index].0));
        }
        self.has_enough = step.site.hits.get() >= MAX_CALLS;
        Ok(ControlFlow::Continue(()))
    }

    fn edit(&mut self) -> Option<Edit> {
        self.has_enough.then_some(Edit::Unwatch)
    }
}
