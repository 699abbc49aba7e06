//! DWARF expressions, decoded once: base types looked up, indexes resolved and branch targets checked. What the
//! operations do is in `eval`.

use std::sync::Arc;

use gimli::{DieReference, DwOp, Operation, Reader, UnitOffset};

use super::Slice;
use super::die::Die;
use super::type_entries::base_kind;
use super::unit::Unit;
use crate::addr::FileAddr;
use crate::number::{Arithmetic, ArithmeticError, Comparison, Kind, Number, little_endian};
use crate::x86::Reg;

/// Compilers never nest entry values; this only stops runaway input.
const MAX_NESTING: usize = 8;

/// How an expression breaks DWARF's rules, or why it has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Fault {
    #[error("{0:#04x} is not an operator")]
    BadOpcode(u8),
    #[error("the last operation runs off the end of the expression")]
    Truncated,
    #[error("a branch leads outside the expression or into an operand (DWARF 5, 2.5.1.5)")]
    BadBranch,
    #[error("a typed operation does not name a base type (DWARF 5, 2.5.1.6)")]
    NotBaseType,
    #[error("an operation refers to a DIE or an address that is not there")]
    BadReference,
    #[error("{size} bytes are not the size of type {kind} (DWARF 5, 2.5.1)")]
    SizeMismatch { size: u8, kind: Kind },
    #[error("{0} needs more values than the stack holds")]
    Underflow(DwOp),
    #[error("x86-64 has no register {0}")]
    UnknownRegister(u16),
    #[error("{0} follows a finished location, where only a piece may (DWARF 5, 2.6.1)")]
    AfterLocation(DwOp),
    #[error("the last part of a composite location has no piece operation (DWARF 5, 2.6.1.2)")]
    UnfinishedPiece,
    #[error("the location holds {has} bits and {needs} are needed")]
    TooSmall { has: u32, needs: u32 },
    #[error("an address or a condition is a floating-point number")]
    NotAnInteger,
    #[error("a value is needed, and the expression describes a location")]
    NotAValue,
    #[error("DW_OP_push_object_address is used where there is no object (DWARF 5, 2.5.1.3)")]
    NoObject,
    #[error("DW_OP_fbreg is used where there is no frame base (DWARF 5, 3.3.5)")]
    NoFrameBase,
    #[error("the offset lies outside the module's thread-local storage")]
    OutsideThreadStorage,
    #[error(transparent)]
    Arithmetic(#[from] ArithmeticError),
}

/// The type operand of a typed operation.
#[derive(Clone, Debug)]
pub struct BaseType {
    pub kind: Kind,
    pub name: Arc<str>,
    /// The offset of the type's DIE in its unit, or 0 if it has none.
    pub offset: usize,
}

impl BaseType {
    /// Makes a base type that no DIE describes yet.
    pub fn of(kind: Kind) -> Self {
        Self { kind, name: kind.to_string().into(), offset: 0 }
    }
}

#[derive(Clone)]
pub enum OpKind<'a> {
    Constant(u64),
    TypedConstant(Number, BaseType),
    Address(FileAddr),
    RegisterValue {
        reg: Reg,
        offset: i64,
    },
    TypedRegister(Reg, BaseType),
    FrameOffset(i64),
    CallFrameCfa,
    ObjectAddress,
    ThreadLocal,
    Deref {
        size: u8,
        ty: Option<BaseType>,
        has_space: bool,
    },
    Drop,
    Pick(u8),
    Swap,
    Rot,
    Abs,
    Neg,
    Not,
    PlusConstant(u64),
    Arithmetic(Arithmetic),
    Compare(Comparison),
    Convert(BaseType),
    Reinterpret(BaseType),
    /// The target is an index into the operations.
    Branch {
        target: usize,
        distance: i16,
        conditional: bool,
    },
    Call(Die<'a>),
    VariableValue(Die<'a>),
    ParameterRef(Die<'a>),
    EntryValue(Expression<'a>),
    Nop,
    Uninitialized,
    Register(Reg),
    StackValue,
    ImplicitValue(Box<[u8]>),
    ImplicitPointer {
        target: Die<'a>,
        offset: i64,
    },
    Piece {
        bits: u64,
        offset: u64,
    },
    /// Stands for `DW_AT_const_value`, so that constants need no evaluator of their own.
    ConstValue {
        bytes: Box<[u8]>,
        integer: Option<i128>,
    },
    /// LLVM's `DW_OP_LLVM_arg`. Whoever listens to the evaluation pushes the operand.
    Argument(usize),
    /// The rest of the expression breaks the rules.
    Faulty(Fault),
    /// The operation names a type by its offset, and there is no unit to look it up in.
    UnknownType,
    /// The operation is valid for all we know, and beyond us.
    Unsupported(&'static str),
}

#[derive(Clone)]
pub struct Op<'a> {
    /// The opcode is kept since the kind does not tell `dup` from `pick 0`, or GNU's spelling from the standard's.
    pub opcode: DwOp,
    /// The operand of `addrx` and `constx`.
    pub index: u32,
    pub kind: OpKind<'a>,
}

#[derive(Clone, Default)]
pub struct Expression<'a> {
    pub ops: Vec<Op<'a>>,
}

/// What the operands of an expression refer to.
#[derive(Clone, Copy, Default)]
pub struct Context<'c, 'a> {
    pub unit: Option<&'a Unit<'a>>,
    /// Types that stand in for the unit's.
    pub types: &'c [BaseType],
}

impl<'a> Expression<'a> {
    /// The register, if the expression is just that.
    pub fn register(&self) -> Option<Reg> {
        if let [Op { kind: OpKind::Register(reg), .. }] = self.ops[..] { Some(reg) } else { None }
    }

    /// The offset in the module's thread-local storage, if the expression is just that.
    pub fn thread_local_offset(&self) -> Option<u64> {
        match self.ops[..] {
            [Op { kind: OpKind::Constant(offset), .. }, Op { kind: OpKind::ThreadLocal, .. }] => Some(offset),
            _ => None,
        }
    }

    pub fn decode(bytes: &[u8], context: Context<'_, 'a>) -> Self {
        context.decode(bytes, 0)
    }

    pub fn of(kind: OpKind<'a>) -> Self {
        Self { ops: vec![Op { opcode: DwOp(0), index: 0, kind }] }
    }

    /// Every operation, those inside entry values included.
    pub fn all_ops(&self) -> Box<dyn Iterator<Item = &Op<'a>> + '_> {
        Box::new(self.ops.iter().flat_map(|op| {
            let inner = if let OpKind::EntryValue(inner) = &op.kind { Some(inner.all_ops()) } else { None };
            std::iter::once(op).chain(inner.into_iter().flatten())
        }))
    }

    /// The registers that it reads as they are now.
    pub fn registers(&self) -> impl Iterator<Item = Reg> {
        self.ops.iter().filter_map(|op| op.kind.register())
    }

    /// The operations of each piece, with the bit at which it starts. Without pieces, all of it is one part.
    pub fn parts(&self) -> impl Iterator<Item = (u64, &[Op<'a>])> {
        let mut end = 0u64;
        self.ops.split_inclusive(|op| matches!(op.kind, OpKind::Piece { .. })).map(move |part| {
            let start = end;
            let [ops @ .., Op { kind: OpKind::Piece { bits, .. }, .. }] = part else { return (start, part) };
            end = end.saturating_add(*bits);
            (start, ops)
        })
    }

    /// The registers whose values on entry to the function this expression asks for.
    pub fn entry_registers(&self) -> impl Iterator<Item = Reg> {
        let inner =
            self.ops.iter().filter_map(|op| if let OpKind::EntryValue(inner) = &op.kind { Some(inner) } else { None });
        inner.flat_map(Expression::all_ops).filter_map(|op| op.kind.register())
    }
}

impl OpKind<'_> {
    /// The register that the operation names.
    pub fn register(&self) -> Option<Reg> {
        match *self {
            Self::Register(reg) | Self::RegisterValue { reg, .. } | Self::TypedRegister(reg, _) => Some(reg),
            _ => None,
        }
    }

    /// Whether it ends a location that is a value, and no place.
    pub fn gives_value(&self) -> bool {
        matches!(
            self,
            Self::StackValue | Self::ImplicitValue(_) | Self::ConstValue { .. } | Self::ImplicitPointer { .. }
        )
    }
}

impl From<Fault> for OpKind<'_> {
    fn from(fault: Fault) -> Self {
        Self::Faulty(fault)
    }
}

impl<'a> Context<'_, 'a> {
    fn decode(self, bytes: &[u8], depth: usize) -> Expression<'a> {
        let standalone = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 5 };
        let encoding = self.unit.map_or(standalone, |unit| unit.raw.encoding());
        let mut rest = Slice::new(bytes, gimli::LittleEndian);
        // Most expressions are one operation, and a program has millions.
        let mut ops = Vec::with_capacity(1);
        while let Some(&opcode) = rest.first() {
            let parsed = Operation::parse(&mut rest, encoding);
            let index = match parsed {
                Ok(Operation::AddressIndex { index } | Operation::ConstantIndex { index }) => index.0 as u32,
                _ => 0,
            };
            let kind = match parsed {
                Ok(operation) => self.resolve(operation, depth).unwrap_or_else(|failure| failure),
                Err(error) => {
                    rest.empty();
                    match error {
                        gimli::Error::UnexpectedEof(_) => Fault::Truncated.into(),
                        gimli::Error::UnsupportedRegister(_) => Fault::UnknownRegister(u16::MAX).into(),
                        _ if opcode >= 0xe0 => OpKind::Unsupported("a vendor's own operator"),
                        _ => Fault::BadOpcode(opcode).into(),
                    }
                }
            };
            ops.push(Op { opcode: DwOp(opcode), index, kind });
        }
        if ops.iter().any(|op| matches!(op.kind, OpKind::Branch { .. })) {
            link_branches(&mut ops, Slice::new(bytes, gimli::LittleEndian), encoding);
        }
        ops.shrink_to_fit();
        Expression { ops }
    }

    fn resolve(self, operation: Operation<Slice<'_>>, depth: usize) -> Result<OpKind<'a>, OpKind<'a>> {
        use Operation as Raw;
        let reg = |register: gimli::Register| match Reg(register.0).bank() {
            Some(_) => Ok(Reg(register.0)),
            None => Err(Fault::UnknownRegister(register.0)),
        };
        let unit = || self.unit.ok_or(OpKind::Unsupported("a reference to debug info that is not at hand"));
        let local = |offset| Ok::<_, OpKind<'a>>(Die { unit: unit()?, offset });
        let global = |offset| unit()?.file.die_at(unit()?.program, offset).ok_or(OpKind::from(Fault::BadReference));
        let indexed =
            |index| unit()?.file.dwarf.address(&unit()?.raw, index).map_err(|_| OpKind::from(Fault::BadReference));
        let sized = |offset, size: usize| {
            let ty = self.base_type(offset)?;
            let fault = Fault::SizeMismatch { size: size as u8, kind: ty.kind };
            if ty.kind.size() == size { Ok(ty) } else { Err(OpKind::from(fault)) }
        };
        Ok(match operation {
            Raw::UnsignedConstant { value } => OpKind::Constant(value),
            Raw::SignedConstant { value } => OpKind::Constant(value as u64),
            Raw::ConstantIndex { index } => OpKind::Constant(indexed(index)?),
            Raw::Address { address } => OpKind::Address(FileAddr(address)),
            Raw::AddressIndex { index } => OpKind::Address(FileAddr(indexed(index)?)),
            Raw::TypedLiteral { base_type, value } => {
                let ty = sized(base_type, value.len())?;
                OpKind::TypedConstant(Number::new(ty.kind, little_endian(&value)), ty)
            }
            Raw::Register { register } => OpKind::Register(reg(register)?),
            Raw::RegisterOffset { register, offset, base_type: UnitOffset(0) } => {
                OpKind::RegisterValue { reg: reg(register)?, offset }
            }
            Raw::RegisterOffset { register, base_type, .. } => {
                OpKind::TypedRegister(reg(register)?, self.base_type(base_type)?)
            }
            Raw::Deref { base_type: UnitOffset(0), size, space } => OpKind::Deref { size, ty: None, has_space: space },
            Raw::Deref { base_type, size, space } => {
                OpKind::Deref { size, ty: Some(sized(base_type, size.into())?), has_space: space }
            }
            Raw::FrameOffset { offset } => OpKind::FrameOffset(offset),
            Raw::CallFrameCFA => OpKind::CallFrameCfa,
            Raw::PushObjectAddress => OpKind::ObjectAddress,
            Raw::TLS => OpKind::ThreadLocal,
            Raw::Drop => OpKind::Drop,
            Raw::Pick { index } => OpKind::Pick(index),
            Raw::Swap => OpKind::Swap,
            Raw::Rot => OpKind::Rot,
            Raw::Abs => OpKind::Abs,
            Raw::Neg => OpKind::Neg,
            Raw::Not => OpKind::Not,
            Raw::PlusConstant { value } => OpKind::PlusConstant(value),
            Raw::Plus => OpKind::Arithmetic(Arithmetic::Add),
            Raw::Minus => OpKind::Arithmetic(Arithmetic::Sub),
            Raw::Mul => OpKind::Arithmetic(Arithmetic::Mul),
            Raw::Div => OpKind::Arithmetic(Arithmetic::Div),
            Raw::Mod => OpKind::Arithmetic(Arithmetic::Rem),
            Raw::And => OpKind::Arithmetic(Arithmetic::And),
            Raw::Or => OpKind::Arithmetic(Arithmetic::Or),
            Raw::Xor => OpKind::Arithmetic(Arithmetic::Xor),
            Raw::Shl => OpKind::Arithmetic(Arithmetic::Shl),
            Raw::Shr => OpKind::Arithmetic(Arithmetic::Shr),
            Raw::Shra => OpKind::Arithmetic(Arithmetic::Sar),
            Raw::Eq => OpKind::Compare(Comparison::Eq),
            Raw::Ne => OpKind::Compare(Comparison::Ne),
            Raw::Lt => OpKind::Compare(Comparison::Lt),
            Raw::Le => OpKind::Compare(Comparison::Le),
            Raw::Gt => OpKind::Compare(Comparison::Gt),
            Raw::Ge => OpKind::Compare(Comparison::Ge),
            Raw::Convert { base_type } => OpKind::Convert(self.base_type(base_type)?),
            Raw::Reinterpret { base_type } => OpKind::Reinterpret(self.base_type(base_type)?),
            Raw::Bra { target } => OpKind::Branch { target: 0, distance: target, conditional: true },
            Raw::Skip { target } => OpKind::Branch { target: 0, distance: target, conditional: false },
            Raw::Call { offset: DieReference::UnitRef(offset) } => OpKind::Call(local(offset)?),
            Raw::Call { offset: DieReference::DebugInfoRef(offset) } => OpKind::Call(global(offset)?),
            Raw::VariableValue { offset } => OpKind::VariableValue(global(offset)?),
            Raw::ParameterRef { offset } => OpKind::ParameterRef(local(offset)?),
            Raw::EntryValue { .. } if depth == MAX_NESTING => OpKind::Unsupported("entry values nested this deep"),
            Raw::EntryValue { expression } => OpKind::EntryValue(self.decode(expression.slice(), depth + 1)),
            Raw::Nop => OpKind::Nop,
            Raw::Uninitialized => OpKind::Uninitialized,
            Raw::StackValue => OpKind::StackValue,
            Raw::ImplicitValue { data } => OpKind::ImplicitValue(data.slice().into()),
            Raw::ImplicitPointer { value, byte_offset } => {
                OpKind::ImplicitPointer { target: global(value)?, offset: byte_offset }
            }
            Raw::Piece { size_in_bits, bit_offset } => {
                OpKind::Piece { bits: size_in_bits, offset: bit_offset.unwrap_or(0) }
            }
            Raw::WasmLocal { .. } | Raw::WasmGlobal { .. } | Raw::WasmStack { .. } => {
                OpKind::Unsupported("a WebAssembly location")
            }
        })
    }

    fn base_type(self, offset: UnitOffset) -> Result<BaseType, OpKind<'a>> {
        if offset.0 == 0 {
            return Ok(BaseType::of(Kind::Generic));
        }
        if let Some(known) = self.types.iter().find(|ty| ty.offset == offset.0) {
            return Ok(known.clone());
        }
        let unit = self.unit.ok_or(OpKind::UnknownType)?;
        let raw = unit.raw.entry(offset).ok().filter(|entry| entry.tag == gimli::DW_TAG_base_type);
        let entry = super::die::Entry { unit, raw: raw.ok_or(Fault::NotBaseType)? };
        let kind = base_kind(&entry).ok_or(OpKind::Unsupported("arithmetic in this base type"))?;
        Ok(BaseType { kind, name: entry.text(gimli::DW_AT_name).unwrap_or_default().into(), offset: offset.0 })
    }
}

/// Turns each branch's distance in bytes into the index of an operation.
fn link_branches(ops: &mut [Op<'_>], mut bytes: Slice<'_>, encoding: gimli::Encoding) {
    let size = bytes.len();
    let mut starts = vec![0];
    for _ in 0..ops.len() {
        starts.push(Operation::parse(&mut bytes, encoding).map_or(size, |_| size - bytes.len()));
    }
    for (op, end) in ops.iter_mut().zip(&starts[1..]) {
        if let OpKind::Branch { target, distance, .. } = &mut op.kind {
            match end.checked_add_signed((*distance).into()).and_then(|byte| starts.binary_search(&byte).ok()) {
                Some(index) => *target = index,
                None => op.kind = Fault::BadBranch.into(),
            }
        }
    }
}
