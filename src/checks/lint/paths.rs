//! Running an expression down every path through its branches, on the one evaluator and with no program. Beside each
//! stack entry goes what is known of it whatever the registers hold.

use smallvec::SmallVec;

use crate::eval::frame::Frame;
use crate::eval::interpreter::{Listener, Stack};
use crate::eval::storage::Storage;
use crate::eval::{Failure, Marks};
use crate::number::{Arithmetic, Kind, Number};
use crate::program::ops::{Expression, Op, OpKind};
use crate::x86::Reg;

const MAX_PATHS: usize = 256;
/// A loop that depends on the program is left after this many branches.
const MAX_CHOICES: usize = 24;

#[derive(Clone, Copy, Default)]
pub struct Known {
    pub is_constant: bool,
    /// The register that it is, or is the low bits of.
    pub register: Option<Reg>,
    /// It has been cut to this many bits, and nothing has been done to it since.
    pub cut_to: Option<u32>,
}

/// This is told of each operation, with its operands and what is known of them.
pub type Visitor<'v, 'a> = &'v mut dyn FnMut(&'a Op<'a>, &[Number], &[Known]);

struct Walk<'w, 'a> {
    known: SmallVec<Known, 6>,
    result: Known,
    /// Whether each branch that the program decides is taken.
    choices: &'w mut Vec<bool>,
    made: usize,
    visit: Visitor<'w, 'a>,
}

fn operand_count(op: &OpKind<'_>) -> usize {
    match op {
        OpKind::Arithmetic(_) | OpKind::Compare(_) | OpKind::Deref { has_space: true, .. } => 2,
        OpKind::Deref { .. }
        | OpKind::Abs
        | OpKind::Neg
        | OpKind::Not
        | OpKind::PlusConstant(_)
        | OpKind::ThreadLocal => 1,
        OpKind::Convert(_) | OpKind::Reinterpret(_) | OpKind::Drop | OpKind::Branch { conditional: true, .. } => 1,
        _ => 0,
    }
}

impl<'a> Listener<'a> for Walk<'_, 'a> {
    fn before(&mut self, op: &'a Op<'a>, stack: &mut Stack) {
        self.known.resize(stack.len(), Known::default());
        let Some(first) = stack.len().checked_sub(operand_count(&op.kind)) else { return };
        (self.visit)(op, &stack[first..], &self.known[first..]);
        let operands = &self.known[first..];
        let is_constant = !operands.is_empty() && operands.iter().all(|operand| operand.is_constant);
        self.result = Known { is_constant, ..Known::default() };
        match (&op.kind, &mut stack[first..], operands) {
            (OpKind::Constant(_) | OpKind::TypedConstant(..), ..) => self.result.is_constant = true,
            (&OpKind::RegisterValue { reg, offset: 0 }, ..) => self.result.register = Some(reg),
            (OpKind::Deref { size, ty: None, .. }, ..) => {
                self.result = Known { cut_to: Some(8 * u32::from(*size)).filter(|bits| *bits < 64), ..Known::default() }
            }
            (OpKind::Deref { .. }, ..) => self.result = Known::default(),
            (OpKind::Arithmetic(Arithmetic::And), [_, mask], [value, Known { is_constant: true, .. }])
                if !is_constant =>
            {
                let bits =
                    [8, 16, 32].into_iter().find(|bits| mask.bits() == (1 << bits) - 1 && mask.kind() == Kind::Generic);
                self.result = Known { cut_to: bits, register: bits.and(value.register), is_constant };
            }
            (OpKind::Arithmetic(Arithmetic::Div | Arithmetic::Rem), [_, divisor], [_, known]) if !known.is_constant => {
                *divisor = Number::of(divisor.kind(), 1);
            }
            (OpKind::Branch { .. }, [condition], [Known { is_constant: false, .. }]) => {
                if self.made == self.choices.len() && self.made < MAX_CHOICES {
                    self.choices.push(false);
                }
                let is_taken = self.choices.get(self.made).copied().unwrap_or(self.made.count_ones() % 2 == 1);
                *condition = Number::of(condition.kind(), is_taken.into());
                self.made += 1;
            }
            (&OpKind::Pick(back), ..) => {
                self.result = self.known.iter().nth_back(back.into()).copied().unwrap_or_default()
            }
            (OpKind::Swap, ..) if first >= 2 => self.known[first - 2..].rotate_right(1),
            (OpKind::Rot, ..) if first >= 3 => self.known[first - 3..].rotate_right(1),
            _ => {}
        }
        self.known.truncate(first);
    }

    fn after(&mut self, _: &'a Op<'a>, stack: &mut Stack, _: Option<Failure>) {
        self.known.resize(stack.len(), self.result);
    }
}

/// Hands the outcome of each path to `end`. Gives false if there were too many to try all.
pub fn walk<'a>(
    frame: &Frame<'_, 'a>,
    expression: &'a Expression<'a>,
    visit: Visitor<'_, 'a>,
    mut end: impl FnMut(Result<Storage<'a>, Failure>, Marks),
) -> bool {
    let mut choices = Vec::new();
    for _ in 0..MAX_PATHS {
        let mut walk = Walk { known: SmallVec::new(), result: Known::default(), choices: &mut choices, made: 0, visit };
        let (outcome, marks) = frame.marking(|| frame.locate_with(expression, &mut walk));
        end(outcome, marks);
        while choices.pop_if(|is_taken| *is_taken).is_some() {}
        match choices.last_mut() {
            Some(last) => *last = true,
            None => return true,
        }
    }
    false
}
