//! Which registers a function's integer and pointer parameters come in.

use super::function::Function;
use super::lines::View;
use super::unit::Language;
use super::variable::Variable;
use crate::x86::Reg;
use crate::x86::abi::INTEGER_ARGUMENTS;

/// Gives only those of which it is certain. Optimized code must confirm the calling convention by its locations at the
/// entry. Unoptimized code does not say, so only C is taken to follow it, and only up to the first aggregate.
pub fn register_arguments<'a>(function: &'a Function<'a>) -> Vec<(&'a Variable<'a>, Reg)> {
    let returns_in_memory = function.return_type().is_some_and(|ty| ty.scalar.is_none() && ty.size > Some(16));
    let follows_convention = !function.is_optimized()
        && function.root().routine().language == Language::C
        && function.return_type().is_none_or(|ty| ty.scalar.is_some())
        && !function.unit().producer.options().any(|option| option == "-mabi=ms");
    let mut registers = INTEGER_ARGUMENTS.into_iter().skip(returns_in_memory.into());
    let mut arguments = Vec::new();
    for variable in function.root().variables().iter().filter(|variable| variable.is_parameter) {
        let ty = variable.ty();
        if ty.scalar.is_some_and(|kind| kind.is_float()) {
            continue;
        }
        let Some(reg) = registers.next() else { break };
        if ty.scalar.is_none_or(|kind| kind.bits() > 64) {
            // How an aggregate is passed is only guessed, so what follows it must be confirmed.
            if !function.is_optimized() {
                break;
            }
            if ty.size > Some(8) && ty.size <= Some(16) {
                registers.next();
            }
            continue;
        }
        let shown = variable.location().at(function.entry, View::LAST).and_then(|expression| expression.register());
        if shown == Some(reg) || follows_convention {
            arguments.push((variable, reg));
        }
    }
    arguments
}
