//! Why readings were not checked. A reading counts as checked only if a wrong value there would have been an error.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unchecked {
    Unset,
    InMemory,
    Unrepeatable,
    Addresses,
    Threads,
    Rounding,
    VaguePointer,
    NotInReference,
    NoSuchCall,
    SwitchedStacks,
    BuildsDiffer,
    Excused,
    OverBudget,
}

impl Unchecked {
    pub const ALL: [Self; 13] = [
        Self::Unset,
        Self::InMemory,
        Self::Unrepeatable,
        Self::Addresses,
        Self::Threads,
        Self::Rounding,
        Self::VaguePointer,
        Self::NotInReference,
        Self::NoSuchCall,
        Self::SwitchedStacks,
        Self::BuildsDiffer,
        Self::Excused,
        Self::OverBudget,
    ];

    /// Whether the program gives the variable one true value, so that the reading may be wrong.
    fn has_true_value(self) -> bool {
        !matches!(self, Self::Unset | Self::Unrepeatable)
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Unset => "the variable may have no value yet on that line",
            Self::InMemory => "the variable is at its home in memory, where a store may be late or left out",
            Self::Unrepeatable => "the value is not the same in two runs of the reference",
            Self::Addresses => "the code goes by the low bits or the order of addresses",
            Self::Threads => "the code goes by what other threads do",
            Self::Rounding => "floating-point operations may be fused or reordered",
            Self::VaguePointer => "the pointer is into something that the two builds lay out in their own ways",
            Self::NotInReference => "the reference's debug info does not place the variable",
            Self::NoSuchCall => "no call or line of the reference could be matched with it",
            Self::SwitchedStacks => "the function is left and resumed by a switch of stacks",
            Self::BuildsDiffer => "the two builds really compute different values by then",
            Self::Excused => "the value does not match, and there is an innocent explanation",
            Self::OverBudget => "the reference's values did not fit into --memory",
        }
    }
}

/// A variable with readings that were not checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UncheckedVariable {
    pub function: String,
    pub variable: String,
    pub checked: u64,
    pub unchecked: u64,
    /// The commonest reason.
    pub reason: Unchecked,
}

/// Both lists have the most unchecked readings first.
#[derive(Clone, Debug, Default)]
pub struct Gaps {
    pub by_reason: Vec<(Unchecked, u64)>,
    pub by_variable: Vec<UncheckedVariable>,
}

impl Gaps {
    /// This many of the least checked variables are named.
    pub const MAX_NAMED: usize = 20;

    pub fn has(&self, reason: Unchecked) -> bool {
        self.by_reason.iter().any(|(known, _)| *known == reason)
    }

    pub fn may_hide_wrong_values(&self) -> bool {
        self.by_reason.iter().any(|(reason, _)| reason.has_true_value())
    }

    pub fn absorb(&mut self, other: Self) {
        for (reason, count) in other.by_reason {
            match self.by_reason.iter_mut().find(|(known, _)| *known == reason) {
                Some((_, sum)) => *sum += count,
                None => self.by_reason.push((reason, count)),
            }
        }
        self.by_reason.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        for gap in other.by_variable {
            let is_same =
                |known: &&mut UncheckedVariable| known.function == gap.function && known.variable == gap.variable;
            match self.by_variable.iter_mut().find(is_same) {
                Some(known) => {
                    known.checked += gap.checked;
                    known.unchecked += gap.unchecked;
                }
                None => self.by_variable.push(gap),
            }
        }
        self.by_variable.sort_by_key(|variable| std::cmp::Reverse(variable.unchecked));
        self.by_variable.truncate(Self::MAX_NAMED);
    }
}
