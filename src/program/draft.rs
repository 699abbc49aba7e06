//! Writing and simplifying DWARF expressions. Branches go to labels until the expression is finished.

use gimli::{DwOp, constants as dw};

use super::assemble::Assembled;
use super::ops::{BaseType, Expression, Op, OpKind};
use crate::number::{Arithmetic, Comparison, Kind, Number};
use crate::x86::Reg;

#[derive(Clone)]
enum Item<'a> {
    Op(Op<'a>),
    Label(usize),
    Jump { label: usize, conditional: bool },
}

#[derive(Clone, Default)]
pub struct Draft<'a> {
    items: Vec<Item<'a>>,
    labels: usize,
}

fn op(opcode: DwOp, kind: OpKind<'_>) -> Op<'_> {
    Op { opcode, index: 0, kind }
}

/// The shortest operation that pushes a constant.
fn constant<'a>(value: u64) -> Op<'a> {
    let opcode = match (value, value as i64) {
        (0..32, _) => DwOp(dw::DW_OP_lit0.0 + value as u8),
        (0x80..=0xff, _) => dw::DW_OP_const1u,
        (0x4000..=0xffff, _) => dw::DW_OP_const2u,
        (0x1000_0000..=0xffff_ffff, _) => dw::DW_OP_const4u,
        (_, signed) if signed.unsigned_abs() >> 48 != 0 => dw::DW_OP_const8u,
        (_, ..0) => dw::DW_OP_consts,
        _ => dw::DW_OP_constu,
    };
    op(opcode, OpKind::Constant(value))
}

fn register_value<'a>(reg: Reg, offset: i64) -> Op<'a> {
    op(
        if reg.0 < 32 { DwOp(dw::DW_OP_breg0.0 + reg.0 as u8) } else { dw::DW_OP_bregx },
        OpKind::RegisterValue { reg, offset },
    )
}

/// The size of one operation in bytes, with one byte for a type.
fn size_of(op: &Op<'_>) -> usize {
    Assembled::parse(&op.to_string()).map_or(1, |assembled| assembled.bytes.len())
}

impl Expression<'_> {
    pub fn size(&self) -> usize {
        self.ops.iter().map(size_of).sum()
    }
}

impl<'a> Draft<'a> {
    pub fn push(&mut self, opcode: DwOp, kind: OpKind<'a>) -> &mut Self {
        self.items.push(Item::Op(op(opcode, kind)));
        self
    }

    pub fn constant(&mut self, value: u64) -> &mut Self {
        self.items.push(Item::Op(constant(value)));
        self
    }

    pub fn typed_constant(&mut self, value: Number) -> &mut Self {
        self.push(dw::DW_OP_const_type, OpKind::TypedConstant(value, BaseType::of(value.kind())))
    }

    pub fn register(&mut self, reg: Reg) -> &mut Self {
        self.items.push(Item::Op(register_value(reg, 0)));
        self
    }

    pub fn typed_register(&mut self, reg: Reg, kind: Kind) -> &mut Self {
        self.push(dw::DW_OP_regval_type, OpKind::TypedRegister(reg, BaseType::of(kind)))
    }

    pub fn load(&mut self, size: usize) -> &mut Self {
        let opcode = if size == 8 { dw::DW_OP_deref } else { dw::DW_OP_deref_size };
        self.push(opcode, OpKind::Deref { size: size as u8, ty: None, has_space: false })
    }

    pub fn load_typed(&mut self, kind: Kind) -> &mut Self {
        self.push(
            dw::DW_OP_deref_type,
            OpKind::Deref { size: kind.size() as u8, ty: Some(BaseType::of(kind)), has_space: false },
        )
    }

    pub fn apply(&mut self, operation: Arithmetic) -> &mut Self {
        const OPCODES: [DwOp; 11] = [
            dw::DW_OP_plus,
            dw::DW_OP_minus,
            dw::DW_OP_mul,
            dw::DW_OP_div,
            dw::DW_OP_mod,
            dw::DW_OP_and,
            dw::DW_OP_or,
            dw::DW_OP_xor,
            dw::DW_OP_shl,
            dw::DW_OP_shr,
            dw::DW_OP_shra,
        ];
        self.push(OPCODES[operation as usize], OpKind::Arithmetic(operation))
    }

    /// Applies an operation with a constant as its right operand.
    pub fn apply_with(&mut self, operation: Arithmetic, value: u64) -> &mut Self {
        self.constant(value).apply(operation)
    }

    pub fn compare(&mut self, comparison: Comparison) -> &mut Self {
        let opcodes = [dw::DW_OP_eq, dw::DW_OP_ne, dw::DW_OP_lt, dw::DW_OP_le, dw::DW_OP_gt, dw::DW_OP_ge];
        self.push(opcodes[comparison as usize], OpKind::Compare(comparison))
    }

    pub fn convert(&mut self, kind: Kind) -> &mut Self {
        self.push(dw::DW_OP_convert, OpKind::Convert(BaseType::of(kind)))
    }

    pub fn reinterpret(&mut self, kind: Kind) -> &mut Self {
        self.push(dw::DW_OP_reinterpret, OpKind::Reinterpret(BaseType::of(kind)))
    }

    /// Copies the top two entries.
    pub fn duplicate_pair(&mut self) -> &mut Self {
        self.push(dw::DW_OP_over, OpKind::Pick(1)).push(dw::DW_OP_over, OpKind::Pick(1))
    }

    /// Makes the untyped top entry's bits above `kind` what its sign says that they are.
    pub fn extend(&mut self, kind: Kind) -> &mut Self {
        match (u64::from(64 - kind.bits().min(64)), kind.is_signed()) {
            (0, _) => self,
            (unused, true) => self.apply_with(Arithmetic::Shl, unused).apply_with(Arithmetic::Sar, unused),
            (unused, false) => self.apply_with(Arithmetic::And, u64::MAX >> unused),
        }
    }

    /// Leaves the first of the top two entries if it compares so with the second, and else the second.
    pub fn choose(&mut self, comparison: Comparison) -> &mut Self {
        let keep = self.duplicate_pair().compare(comparison).jump(true);
        self.push(dw::DW_OP_swap, OpKind::Swap).land(keep).push(dw::DW_OP_drop, OpKind::Drop)
    }

    /// Gives the label to [`land`](Self::land) at.
    pub fn jump(&mut self, conditional: bool) -> usize {
        self.items.push(Item::Jump { label: self.labels, conditional });
        self.labels += 1;
        self.labels - 1
    }

    pub fn land(&mut self, label: usize) -> &mut Self {
        self.items.push(Item::Label(label));
        self
    }

    /// Appends a part of another expression, whose first operation is number `first` there.
    pub fn append(&mut self, ops: &[Op<'a>], first: usize) -> &mut Self {
        let (base, end) = (self.labels, first + ops.len());
        let label = |target: usize| base + target.clamp(first, end) - first;
        let targets: Vec<usize> = ops
            .iter()
            .filter_map(|op| if let OpKind::Branch { target, .. } = op.kind { Some(label(target)) } else { None })
            .collect();
        for at in 0..=ops.len() {
            if targets.contains(&(base + at)) {
                self.items.push(Item::Label(base + at));
            }
            let Some(op) = ops.get(at) else { break };
            self.items.push(match op.kind {
                OpKind::Branch { target, conditional, .. } => Item::Jump { label: label(target), conditional },
                _ => Item::Op(op.clone().with_plain_types()),
            });
        }
        self.labels += ops.len() + 1;
        self
    }

    /// Removes what does nothing, and folds constants together.
    pub fn simplify(&mut self) -> &mut Self {
        let mut done: Vec<Item<'a>> = Vec::new();
        for item in std::mem::take(&mut self.items) {
            done.push(item);
            while let Some((count, replacement)) = rewrite(&done) {
                done.truncate(done.len() - count);
                done.extend(replacement.map(Item::Op));
            }
        }
        self.items = done;
        self
    }

    /// Ends a computation as the location of a variable of `size` bytes: one that can be assigned to, if it is just a
    /// place.
    pub fn end_value(&mut self, size: u64) -> &mut Self {
        match &self.simplify().items[..] {
            &[Item::Op(Op { kind: OpKind::RegisterValue { reg, offset: 0 } | OpKind::TypedRegister(reg, _), .. })] => {
                self.items.clear();
                self.push(
                    if reg.0 < 32 { DwOp(dw::DW_OP_reg0.0 + reg.0 as u8) } else { dw::DW_OP_regx },
                    OpKind::Register(reg),
                )
            }
            [_, .., Item::Op(Op { kind: OpKind::Deref { size: loaded, .. }, .. })] if u64::from(*loaded) >= size => {
                self.items.pop();
                self
            }
            _ => self.push(dw::DW_OP_stack_value, OpKind::StackValue),
        }
    }

    pub fn finish(&self) -> Expression<'a> {
        let mut places = vec![(0, 0); self.labels];
        let mut ops = Vec::new();
        let mut ends = Vec::new();
        let mut size = 0;
        for item in &self.items {
            match item {
                Item::Label(label) => {
                    places[*label] = (ops.len(), size);
                    continue;
                }
                Item::Op(own) => ops.push(own.clone()),
                &Item::Jump { label, conditional } => {
                    let opcode = if conditional { dw::DW_OP_bra } else { dw::DW_OP_skip };
                    ops.push(op(opcode, OpKind::Branch { target: label, distance: 0, conditional }));
                }
            }
            size += if self.labels > 0 { size_of(&ops[ops.len() - 1]) } else { 0 };
            ends.push(size);
        }
        for (op, end) in ops.iter_mut().zip(ends) {
            if let OpKind::Branch { target, distance, .. } = &mut op.kind {
                let (index, offset) = places[*target];
                *target = index;
                *distance = (offset as isize - end as isize) as i16;
            }
        }
        Expression { ops }
    }
}

impl Op<'_> {
    /// The same operation, with its type known by its kind and not by a DIE.
    fn with_plain_types(mut self) -> Self {
        match &mut self.kind {
            OpKind::TypedConstant(_, ty)
            | OpKind::TypedRegister(_, ty)
            | OpKind::Deref { ty: Some(ty), .. }
            | OpKind::Convert(ty)
            | OpKind::Reinterpret(ty) => *ty = BaseType::of(ty.kind),
            OpKind::EntryValue(inner) => {
                inner.ops = std::mem::take(&mut inner.ops).into_iter().map(Self::with_plain_types).collect()
            }
            _ => {}
        }
        self
    }
}

/// How many operations at the end of these have no effect.
pub fn trailing_no_op(before: Option<&OpKind<'_>>, last: &OpKind<'_>) -> Option<usize> {
    use Arithmetic::*;
    match (before, last) {
        (_, OpKind::Nop | OpKind::PlusConstant(0)) => Some(1),
        (Some(OpKind::Convert(first)), OpKind::Convert(second)) if first.kind == second.kind => Some(1),
        (Some(OpKind::Constant(0)), OpKind::Arithmetic(Add | Sub | Or | Xor | Shl | Shr | Sar))
        | (Some(OpKind::Constant(1)), OpKind::Arithmetic(Mul | Div))
        | (Some(OpKind::Constant(u64::MAX)), OpKind::Arithmetic(And))
        | (Some(OpKind::Swap), OpKind::Swap)
        | (Some(OpKind::Not), OpKind::Not)
        | (Some(OpKind::Neg), OpKind::Neg)
        | (Some(OpKind::Pick(_) | OpKind::Constant(_)), OpKind::Drop) => Some(2),
        _ => None,
    }
}

/// How many of the last items to take away, and what to put in their place.
fn rewrite<'a>(items: &[Item<'a>]) -> Option<(usize, Option<Op<'a>>)> {
    let kind = |back: usize| {
        let mut ops = items.iter().rev().map_while(|item| if let Item::Op(op) = item { Some(op) } else { None });
        let op = ops.nth(back)?;
        // The operand of `constx` is relocated.
        if op.opcode == dw::DW_OP_constx { None } else { Some(&op.kind) }
    };
    let plus = |value: u64| op(dw::DW_OP_plus_uconst, OpKind::PlusConstant(value));
    let (third, second, last) = (kind(2), kind(1), kind(0)?);
    if let Some(count) = trailing_no_op(second, last) {
        return Some((count, None));
    }
    let (count, added) = match (third, second, last) {
        (Some(&OpKind::Constant(left)), Some(&OpKind::Constant(right)), &OpKind::Arithmetic(operation)) => {
            let value = Number::generic(left).apply(operation, Number::generic(right)).ok()?;
            return Some((3, Some(constant(value.bits() as u64))));
        }
        (_, Some(&OpKind::Constant(value)), OpKind::Arithmetic(Arithmetic::Add)) => (2, value),
        (_, Some(&OpKind::Constant(value)), OpKind::Arithmetic(Arithmetic::Sub)) => (2, value.wrapping_neg()),
        (_, _, &OpKind::PlusConstant(value)) => (1, value),
        _ => return None,
    };
    match kind(count) {
        Some(&OpKind::RegisterValue { reg, offset }) => {
            Some((count + 1, Some(register_value(reg, offset.wrapping_add(added as i64)))))
        }
        Some(&OpKind::FrameOffset(offset)) => {
            Some((count + 1, Some(op(dw::DW_OP_fbreg, OpKind::FrameOffset(offset.wrapping_add(added as i64))))))
        }
        Some(&OpKind::Constant(value)) => Some((count + 1, Some(constant(value.wrapping_add(added))))),
        _ if count == 2 && (added as i64) > 0 => Some((2, Some(plus(added)))),
        _ => None,
    }
}
