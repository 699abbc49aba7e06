//! Call sites, and what they say about the arguments that they pass (DWARF 5, 3.4).

use std::sync::OnceLock;

use gimli::{DwAt, constants as dw};

use super::die::{Die, Entry};
use super::function::Function;
use super::ops::Expression;
use crate::addr::FileAddr;

/// More tail calls than this between a call and its callee are not followed.
const MAX_TAIL_CALLS: usize = 64;

pub struct CallSite<'a> {
    die: Die<'a>,
    pub return_address: Option<FileAddr>,
    /// The address of the call itself, which clang gives for tail calls.
    pub call_address: Option<FileAddr>,
    pub is_tail_call: bool,
    details: OnceLock<CallDetails<'a>>,
}

#[derive(Default)]
pub struct CallDetails<'a> {
    /// Only a direct call names its callee.
    pub callee: Option<Callee<'a>>,
    /// An indirect call may give the address that it goes to.
    pub target: Option<Expression<'a>>,
    pub arguments: Vec<Argument<'a>>,
}

pub struct Callee<'a> {
    die: Die<'a>,
    name: String,
    linkage_name: Option<String>,
    /// Whether the DIE is of one particular copy of the function.
    has_code: bool,
    definition: OnceLock<Option<&'a Function<'a>>>,
}

pub struct Argument<'a> {
    /// This is where the callee finds the argument.
    pub location: Option<Expression<'a>>,
    /// An argument that was optimized out of the call names its parameter instead.
    pub parameter: Option<Die<'a>>,
    pub value: Option<Expression<'a>>,
    /// This gives the value that the argument points to.
    pub data_value: Option<Expression<'a>>,
}

fn either<T>(standard: DwAt, gnu: DwAt, read: impl Fn(DwAt) -> Option<T>) -> Option<T> {
    read(standard).or_else(|| read(gnu))
}

impl<'a> CallSite<'a> {
    pub(super) fn new(entry: &Entry<'a>) -> Self {
        Self {
            die: entry.die(),
            return_address: either(dw::DW_AT_call_return_pc, dw::DW_AT_low_pc, |name| entry.address(name)),
            call_address: entry.address(dw::DW_AT_call_pc),
            is_tail_call: entry.flag(dw::DW_AT_call_tail_call) || entry.flag(dw::DW_AT_GNU_tail_call),
            details: OnceLock::new(),
        }
    }

    /// An address inside the call instruction.
    pub fn address(&self) -> Option<FileAddr> {
        self.call_address.or(self.return_address.map(|after| after.plus(u64::MAX)))
    }

    pub fn details(&self) -> &CallDetails<'a> {
        self.details.get_or_init(|| {
            let Some(entry) = self.die.read() else { return CallDetails::default() };
            let origin = either(dw::DW_AT_call_origin, dw::DW_AT_abstract_origin, |name| entry.reference(name));
            CallDetails {
                callee: origin.and_then(Die::read).map(Callee::new),
                target: either(dw::DW_AT_call_target, dw::DW_AT_GNU_call_site_target, |name| entry.expression(name)),
                arguments: entry.children().iter().map(Argument::new).collect(),
            }
        })
    }
}

impl<'a> Argument<'a> {
    fn new(entry: &Entry<'a>) -> Self {
        let expression = |name| entry.expression(name);
        Self {
            location: expression(dw::DW_AT_location),
            parameter: either(dw::DW_AT_call_parameter, dw::DW_AT_abstract_origin, |name| entry.reference(name)),
            value: either(dw::DW_AT_call_value, dw::DW_AT_GNU_call_site_value, expression),
            data_value: either(dw::DW_AT_call_data_value, dw::DW_AT_GNU_call_site_data_value, expression),
        }
    }
}

impl<'a> Callee<'a> {
    fn new(entry: Entry<'a>) -> Self {
        let has_code = entry.has(dw::DW_AT_low_pc) || entry.has(dw::DW_AT_ranges);
        let lineage = entry.lineage();
        Self {
            die: lineage.own().die(),
            name: lineage.qualified_name().unwrap_or_default(),
            linkage_name: lineage.linkage_name().map(Into::into),
            has_code,
            definition: OnceLock::new(),
        }
    }

    pub fn is(&self, function: &'a Function<'a>) -> bool {
        let routine = function.root().routine();
        match (&self.linkage_name, &routine.linkage_name) {
            _ if self.has_code => self.die == function.die,
            (Some(called), Some(own)) => called == own,
            _ => self.name == routine.name,
        }
    }

    /// The function's code, if it is in the caller's own module.
    fn definition(&self) -> Option<&'a Function<'a>> {
        *self.definition.get_or_init(|| {
            let program = self.die.unit.program;
            let address = match self.die.read() {
                Some(entry) if self.has_code => entry.ranges().first()?.start,
                _ => program.elf.symbol(self.linkage_name.as_ref().unwrap_or(&self.name))?,
            };
            program.function_at(address)
        })
    }
}

/// A call site with the function that it is in.
pub type Link<'a> = (&'a Function<'a>, &'a CallSite<'a>);

impl<'a> Function<'a> {
    pub fn call_returning_to(&'a self, address: FileAddr) -> Option<&'a CallSite<'a>> {
        let sites = &self.body().call_sites;
        let first = sites.partition_point(|site| site.return_address < Some(address));
        sites.get(first).filter(|site| site.return_address == Some(address) && !site.is_tail_call)
    }

    pub fn tail_calls(&'a self) -> impl Iterator<Item = &'a CallSite<'a>> {
        self.body().call_sites.iter().filter(|site| site.is_tail_call)
    }

    /// The tail calls that lead from `first` to this function, if there is exactly one way. A function that can
    /// reach itself by tail calls has several, and no call site can then say what it was entered with.
    pub fn only_way_from(&'a self, first: &'a Function<'a>) -> Option<Vec<Link<'a>>> {
        let mut found = None;
        let mut budget = MAX_TAIL_CALLS;
        let mut pending: Vec<(&'a Function<'a>, Vec<Link<'a>>)> = vec![(first, Vec::new())];
        while let Some((function, way)) = pending.pop() {
            for site in function.tail_calls() {
                budget = budget.checked_sub(1)?;
                let callee = site.details().callee.as_ref()?;
                if let Some(next) = self.first_callee(callee) {
                    pending.push((next, way.iter().copied().chain([(function, site)]).collect()));
                }
            }
            if std::ptr::eq(function, self) && found.replace(way).is_some() {
                return None;
            }
        }
        found
    }

    /// The function that a direct call goes to, which is this one unless tail calls came between.
    pub fn first_callee(&'a self, callee: &Callee<'a>) -> Option<&'a Function<'a>> {
        if callee.is(self) { Some(self) } else { callee.definition() }
    }
}
