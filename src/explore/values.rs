//! Making up inputs: new ones from those that have got somewhere, and plainer ones from one that shows a fault.

use fastrand::Rng;
use iced_x86::{Instruction, Register};

use super::callable::{Callable, Domain, Input, Leaf};
use crate::number::{Kind, Number};
use crate::program::function::{Function, Scope};
use crate::program::ops::OpKind;

const MAX_CONSTANTS: usize = 256;
const FLOATS: [&str; 12] = ["0", "1", "-1", "0.5", "-2.5", "3", "-0.0", "100", "1e10", "-1e10", "1e-10", "1e30"];
const NOT_FINITE: [&str; 3] = ["inf", "-inf", "nan"];

fn immediates(instruction: &Instruction) -> impl Iterator<Item = u64> {
    let operands = if instruction.op0_register() == Register::RSP { 0 } else { instruction.op_count() };
    (0..operands).filter_map(|operand| instruction.try_immediate(operand).ok())
}

/// The constants in a function's code and in its location expressions.
pub fn constants_of<'a>(function: &'a Function<'a>) -> Vec<u64> {
    let mut constants: Vec<u64> = function.instructions().iter().flat_map(immediates).collect();
    let entries = function.scopes().flat_map(Scope::variables).flat_map(|variable| &variable.location().entries);
    for op in entries.flat_map(|entry| entry.expression.all_ops()) {
        if let OpKind::Constant(value) | OpKind::PlusConstant(value) = op.kind {
            constants.push(value);
        }
    }
    constants.sort_unstable();
    constants.dedup();
    constants.truncate(MAX_CONSTANTS);
    constants
}

pub struct Inventor<'c> {
    callable: &'c Callable,
    /// Code that is built for fast math may assume that no float is infinite or a NaN.
    keeps_floats_finite: bool,
    pub random: Rng,
}

impl<'c> Inventor<'c> {
    /// A function gets the same inputs whatever else its file has.
    pub fn new(callable: &'c Callable, keeps_floats_finite: bool, seed: u64) -> Self {
        let random = Rng::with_seed(seed << 32 ^ u64::from(crc32fast::hash(callable.name.as_bytes())));
        Self { callable, keeps_floats_finite, random }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn near(&mut self, value: u64) -> u64 {
        value.wrapping_add_signed(self.pick(&[0, 0, 1, -1]))
    }

    fn integer(&mut self, leaf: &Leaf, others: &Input) -> u64 {
        match self.random.u8(..16) {
            0..4 => self.random.u64(..9),
            4..6 => self.random.u64(1..9).wrapping_neg(),
            6..8 => self.near(1 << (leaf.width - 1)),
            8..10 => {
                let edge = 1_u64 << self.pick(&[7, 8, 15, 16, 31, 32]);
                let edge = self.pick(&[edge, edge.wrapping_neg()]);
                self.near(edge)
            }
            10..13 if !self.callable.constants.is_empty() => {
                let constant = self.pick(&self.callable.constants);
                let constant = self.pick(&[constant, constant, constant.wrapping_neg()]);
                self.near(constant)
            }
            13 => {
                let other = self.pick(others);
                self.near(other)
            }
            _ => (self.random.i64(..) >> self.random.u32(..64)) as u64,
        }
    }

    fn float(&mut self, kind: Kind) -> u64 {
        let text = match self.random.u8(..8) {
            0 if !self.keeps_floats_finite => self.pick(&NOT_FINITE).into(),
            0..5 => self.pick(&FLOATS).into(),
            _ => (f64::from(self.random.i16(..)) / 8.0).to_string(),
        };
        Number::parse(kind, &text).map_or(0, |number| number.bits() as u64)
    }

    fn value(&mut self, leaf: &Leaf, others: &Input) -> u64 {
        match leaf.domain {
            Domain::Number(kind) if kind.is_float() => self.float(kind),
            Domain::Character { .. } if self.random.bool() => self.pick(b"0123456789azAZ -+.,:\"\\[]{}%\n").into(),
            Domain::Number(_) | Domain::Character { .. } => self.integer(leaf, others),
            Domain::Among(_) => self.random.u64(..),
            Domain::Pointer { .. } | Domain::Callback => self.random.u64(..if leaf.object == 0 { 16 } else { 4 }),
        }
    }

    /// Gives some of an input's leaves new values.
    pub fn varied(&mut self, parent: &Input) -> Input {
        let (mut input, leaves) = (parent.clone(), &self.callable.leaves);
        let share = self.pick(&[0.0, 0.1, 0.5, 0.5, 0.8]);
        // The arguments come first, and matter most.
        let bound = self.pick(&[leaves.len(), leaves.len().min(8)]);
        let chosen = self.random.usize(..bound.max(1));
        for (index, leaf) in leaves.iter().enumerate() {
            if index == chosen || self.random.f32() < share {
                input[index] = self.value(leaf, parent);
            }
        }
        self.callable.fitted(input)
    }

    /// Every number is the same small one, and every pointer has its object.
    pub fn uniform(&self, value: u64) -> Input {
        let of = |leaf: &Leaf| match leaf.domain {
            Domain::Number(kind) => Number::of(kind, value.into()).bits() as u64,
            Domain::Character { .. } => u64::from(b'a') + value,
            _ => value,
        };
        self.callable.fitted(self.callable.leaves.iter().map(of).collect())
    }

    /// Small inputs in which one argument is one of the function's constants.
    pub fn with_each_constant(&self) -> Vec<Input> {
        const MAX_TRIED: usize = 32;
        let (ones, mut inputs) = (self.uniform(1), Vec::new());
        for constant in &self.callable.constants {
            for index in (0..ones.len()).filter(|index| self.callable.leaves[*index].is_argument) {
                inputs.push(self.callable.fitted([&ones[..index], &[*constant], &ones[index + 1..]].concat()));
            }
        }
        inputs.truncate(MAX_TRIED);
        inputs
    }

    /// The inputs in which a leaf that a call may have compared with something has become that.
    pub fn equalized(&mut self, input: &Input, comparisons: &[[u64; 2]]) -> Vec<Input> {
        const MAX_LEAVES_TRIED: usize = 3;
        let mut inputs = Vec::new();
        for [seen, wanted] in comparisons.iter().flat_map(|&[left, right]| [[left, right], [right, left]]) {
            let may_be_it = |index: &usize| {
                let leaf = &self.callable.leaves[*index];
                let is_integer =
                    !matches!(leaf.domain, Domain::Pointer { .. } | Domain::Callback | Domain::Number(Kind::Float(_)));
                is_integer && seen != wanted && input[*index] == seen & leaf.mask()
            };
            for index in (0..input.len()).filter(may_be_it).take(MAX_LEAVES_TRIED) {
                let mut changed = input.clone();
                changed[index] = wanted;
                inputs.push(self.callable.fitted(changed));
            }
        }
        inputs
    }

    /// Inputs that are plainer than one, and may do the same.
    pub fn plainer(&mut self, input: &Input) -> Vec<Input> {
        const MIXTURES: usize = 24;
        let (leaves, plainest) = (&self.callable.leaves, self.callable.plainest());
        let odd: Vec<usize> = (0..input.len()).filter(|index| input[*index] != plainest[*index]).collect();
        let plainer_values = |index: usize| match leaves[index].number(input[index]) {
            Some(number) => {
                [0, 0, 1, -1, 2, -2, number.as_signed() >> (leaves[index].width / 4), number.as_signed() / 2]
                    .map(|value| Number::of(number.kind(), value).bits() as u64)
            }
            None => [plainest[index]; 8],
        };
        let mut inputs = Vec::new();
        for &index in &odd {
            let values = plainer_values(index);
            for value in if odd.len() <= 8 { &values[1..] } else { &values[..1] } {
                inputs.push([&input[..index], &[*value], &input[index + 1..]].concat());
            }
        }
        for _ in 0..MIXTURES {
            let (mut mixed, share) = (input.clone(), self.pick(&[0.3, 0.6, 0.9]));
            let only_zeros = odd.len() > 8 || self.random.bool();
            for &index in &odd {
                if self.random.f32() < share {
                    mixed[index] = if only_zeros { plainest[index] } else { self.pick(&plainer_values(index)) };
                }
            }
            inputs.push(mixed);
        }
        let fitted = inputs.into_iter().map(|other| self.callable.fitted(other));
        fitted.filter(|other| self.callable.oddness(other) < self.callable.oddness(input)).collect()
    }
}
