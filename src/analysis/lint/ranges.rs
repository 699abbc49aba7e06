//! The address ranges of location lists.

use super::{Code, Entry, Linter};
use crate::addr::{AddrRange, FileAddr};
use crate::eval::object::Object;
use crate::eval::shortcut::register_inputs;
use crate::finding::Rule;
use crate::program::location::LocationEntry;

/// A list is compared entry by entry with this many before it. Compilers write lists in order.
const NEIGHBOURS: usize = 64;

/// GCC ends a range inside a call on purpose, so that it does not hold in the callee. To it, `vzeroupper` is a call too.
fn splits_instruction(code: &Code<'_>, address: FileAddr) -> bool {
    let before = code.instructions_in(AddrRange::new(address.0.saturating_sub(15), address.0)).last();
    before.is_some_and(|it| {
        it.next_ip() > address.0
            && !(it.next_ip() - 1 == address.0
                && (it.is_call_near()
                    || it.is_call_near_indirect()
                    || it.is_jmp_short_or_near()
                    || it.is_jmp_near_indirect()
                    || it.mnemonic() == iced_x86::Mnemonic::Vzeroupper))
    })
}

pub fn check<'a>(found: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let (Some((code, _)), entry @ LocationEntry { range, .. }) = (found.home, found.entry) else { return };
    if range.start > range.end {
        return linter.report(found, Rule::ReversedRange, None, || {
            format!("has the range {range}, which ends before it starts")
        });
    }
    if *range == AddrRange::EVERYWHERE || range.size() == 0 {
        return;
    }
    let inside: u64 = code.function.ranges.iter().filter_map(|own| own.overlap(*range)).map(AddrRange::size).sum();
    if !code.function.contains(range.start) && inside == 0 {
        return linter.report(found, Rule::RangeOutsideFunction, None, || {
            format!("has the range {range}, which is outside its function")
        });
    }
    if !code.function.contains(range.start) || !code.function.contains(FileAddr(range.end.0 - 1)) {
        linter.report(found, Rule::RangeOutsideFunction, None, || {
            format!("has the range {range}, which reaches outside its function")
        });
    }
    if let Some(address) = [range.start, range.end].into_iter().find(|address| splits_instruction(code, *address)) {
        linter.report(found, Rule::RangeInsideInstruction, Some(address), || {
            format!("has the range {range}, and {address} is inside an instruction")
        });
    }
    let all = &found.variable.location().entries;
    let earlier = all[..all.element_offset(entry).unwrap_or(0)].iter().rev().take(NEIGHBOURS);
    let constant = |it: &'a LocationEntry<'a>| {
        register_inputs(&it.expression).filter(Vec::is_empty)?;
        let frame = linter.trial.frame();
        Object::filling(&frame, found.variable.ty(), frame.locate(&it.expression).ok()?).ok()?.number(&frame).ok()
    };
    let overlaps = |other: &&LocationEntry<'a>| {
        (range.start, entry.views.0).max((other.range.start, other.views.0))
            < (range.end, entry.views.1).min((other.range.end, other.views.1))
    };
    let mut pairs = earlier
        .filter(overlaps)
        .filter_map(|other| Some((constant(other)?, constant(entry)?, other.range.start.max(range.start))));
    if let Some((other, own, at)) = pairs.find(|(other, own, _)| !other.same_as(*own)) {
        linter.report(found, Rule::ContradictoryConstants, Some(at), || {
            format!("says that it is both {other} and {own} at {at}")
        });
    }
}
