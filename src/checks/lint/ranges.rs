//! The address ranges of location lists.

use iced_x86::Mnemonic;

use super::{Entry, Linter, Listing};
use crate::addr::{AddrRange, FileAddr};
use crate::eval::object::Object;
use crate::eval::shortcut::register_inputs;
use crate::number::Number;
use crate::program::location::LocationEntry;
use crate::program::types::Type;
use crate::report::{Level, Rule};
use crate::x86::{self, MAX_INSTRUCTION_SIZE};

pub const REVERSED_RANGE: Rule = Rule {
    name: "reversed-range",
    level: Level::Error,
    summary: "A location's range ends before it starts",
    explanation: "\
        An entry of a location list ends before it starts. Debuggers ignore it, so the variable is lost there.",
};

pub const RANGE_OUTSIDE_FUNCTION: Rule = Rule {
    name: "range-outside-function",
    level: Level::Error,
    summary: "A location's range is not within its function",
    explanation: "\
        An entry of a location list covers addresses that are not its function's. Sections have been split or moved \
        without the list being updated, or its base address is wrong.",
};

pub const RANGE_INSIDE_INSTRUCTION: Rule = Rule {
    name: "range-inside-instruction",
    level: Level::Error,
    summary: "A location's range starts or ends inside an instruction",
    explanation: "\
        An entry of a location list starts or ends in the middle of an instruction. The last byte of a call is \
        exempt: GCC ends ranges there on purpose, so that they do not hold in the callee.",
};

pub const CONTRADICTORY_CONSTANTS: Rule = Rule {
    name: "contradictory-constants",
    level: Level::Error,
    summary: "A variable has two constant values at one address",
    explanation: "\
        Two entries of one location list overlap, and give different constants. Entries may overlap where a variable \
        is in two places at once, but it has only one value.",
};

/// A list is compared entry by entry with this many before it. Compilers write lists in order.
const NEIGHBOURS: usize = 64;

pub fn check<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let Some((listing, _)) = entry.home else { return };
    let (function, range) = (listing.function, entry.entry.range);
    if range.start > range.end {
        return linter
            .report(entry, REVERSED_RANGE, None, || format!("has the range {range}, which ends before it starts"));
    }
    if range == AddrRange::EVERYWHERE || range.size() == 0 {
        return;
    }
    if function.ranges.iter().all(|own| own.overlap(range).is_none()) {
        return linter.report(entry, RANGE_OUTSIDE_FUNCTION, None, || {
            format!("has the range {range}, which is outside its function")
        });
    }
    if !function.contains(range.start) || !function.contains(FileAddr(range.end.0 - 1)) {
        linter.report(entry, RANGE_OUTSIDE_FUNCTION, None, || {
            format!("has the range {range}, which reaches outside its function")
        });
    }
    if let Some(address) = [range.start, range.end].into_iter().find(|address| splits_instruction(listing, *address)) {
        linter.report(entry, RANGE_INSIDE_INSTRUCTION, Some(address), || {
            format!("has the range {range}, and {address} is inside an instruction")
        });
    }
    check_constants(entry, linter);
}

fn splits_instruction(listing: &Listing<'_>, address: FileAddr) -> bool {
    let nearby = AddrRange::new(address.0.saturating_sub(MAX_INSTRUCTION_SIZE as u64), address.0);
    let Some(before) = listing.instructions_in(nearby).last() else { return false };
    // GCC ends a range at a call's last byte, so that it does not hold in the callee. To it, `vzeroupper` is a call too.
    let is_like_a_call = x86::is_call(before)
        || before.is_jmp_short_or_near()
        || before.is_jmp_near_indirect()
        || before.mnemonic() == Mnemonic::Vzeroupper;
    before.next_ip() > address.0 && !(is_like_a_call && before.next_ip() - 1 == address.0)
}

fn check_constants<'a>(entry: &Entry<'_, 'a>, linter: &mut Linter<'a>) {
    let (own, all) = (entry.entry, &entry.variable.location().entries);
    for other in all[..all.element_offset(own).unwrap_or(0)].iter().rev().take(NEIGHBOURS) {
        let start = (own.range.start, own.views.0).max((other.range.start, other.views.0));
        let end = (own.range.end, own.views.1).min((other.range.end, other.views.1));
        if start < end
            && let Some(first) = constant(other, entry.variable.ty(), linter)
            && let Some(second) = constant(own, entry.variable.ty(), linter)
            && !first.same_as(second)
        {
            let (at, _) = start;
            return linter.report(entry, CONTRADICTORY_CONSTANTS, Some(at), || {
                format!("says that it is both {first} and {second} at {at}")
            });
        }
    }
}

/// The value that an entry gives, if it needs nothing from the machine.
fn constant<'a>(entry: &'a LocationEntry<'a>, ty: &'a Type<'a>, linter: &Linter<'a>) -> Option<Number> {
    if !register_inputs(&entry.expression)?.is_empty() {
        return None;
    }
    let frame = linter.trial.frame();
    Object::filling(&frame, ty, frame.locate(&entry.expression).ok()?).ok()?.number(&frame).ok()
}
