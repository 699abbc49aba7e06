//! The stack machine (DWARF 5, 2.5 and 2.6). `docs/semantics.md` lists the choices made where the standard is silent.

use smallvec::SmallVec;

use super::frame::Frame;
use super::object::Object;
use super::storage::{Piece, Place, Storage};
use super::{Absence, Failure, Marks};
use crate::number::{Arithmetic, ArithmeticError, Kind, Number, little_endian};
use crate::program::ops::{Expression, Fault, Op, OpKind};

pub type Stack = SmallVec<Number, 6>;

/// Follows an evaluation operation by operation. Changing the stack asks what another reading would have given.
pub trait Listener<'a> {
    fn before(&mut self, _op: &'a Op<'a>, _stack: &mut Stack) {}
    fn after(&mut self, _op: &'a Op<'a>, _stack: &mut Stack, _failure: Option<Failure>) {}
}

impl Listener<'_> for () {}

/// What follows an operation.
enum Next<'a> {
    Continue,
    Jump(usize),
    Located(Place<'a>),
}

pub(super) struct Interpreter<'i, 'a, L> {
    frame: &'i Frame<'i, 'a>,
    listener: &'i mut L,
    stack: Stack,
}

impl<'i, 'a, L: Listener<'a>> Interpreter<'i, 'a, L> {
    pub fn new(frame: &'i Frame<'i, 'a>, listener: &'i mut L) -> Self {
        Self { frame, listener, stack: Stack::new() }
    }

    /// Evaluates a location description. A piece that fails hides no other.
    pub fn describe(&mut self, expression: &'a Expression<'a>) -> Result<Storage<'a>, Failure> {
        let ops = &expression.ops[..];
        let mut next = 0;
        let mut pieces = Vec::new();
        loop {
            let place = match self.part(ops, &mut next) {
                Ok(Some(place)) => place,
                Ok(None) => match self.stack.last() {
                    Some(top) => Place::Memory(address(*top)?),
                    None => Place::Missing(Absence::Empty.into()),
                },
                Err(failure @ Failure::Malformed(fault)) if fault != ArithmeticError::DivisionByZero.into() => {
                    return Err(failure);
                }
                Err(failure) => {
                    next += ops[next..].iter().take_while(|op| !matches!(op.kind, OpKind::Piece { .. })).count();
                    Place::Missing(failure)
                }
            };
            let Some(op @ &Op { kind: OpKind::Piece { bits, offset }, .. }) = ops.get(next) else {
                return if pieces.is_empty() { Ok(Storage::Whole(place)) } else { Err(Fault::UnfinishedPiece.into()) };
            };
            // clang gives a narrow value a piece that reaches past its variable, so that is judged when it is read.
            if !matches!(place, Place::Value(_)) {
                place.require(bits.saturating_add(offset))?;
            }
            pieces.push(Piece { place, bits, offset });
            self.stack.clear();
            self.listener.after(op, &mut self.stack, None);
            next += 1;
            if ops[next..].iter().all(|op| matches!(op.kind, OpKind::Uninitialized)) {
                if next < ops.len() {
                    self.frame.mark(Marks::UNINITIALIZED);
                }
                return Ok(Storage::Pieces(pieces.into()));
            }
        }
    }

    pub fn compute(&mut self, expression: &'a Expression<'a>, first: Option<u64>) -> Result<Number, Failure> {
        self.stack.extend(first.map(Number::generic));
        let mut next = 0;
        match self.part(&expression.ops, &mut next)? {
            _ if next < expression.ops.len() => Err(Fault::NotAValue.into()),
            None => Ok(*self.stack.last().ok_or(Absence::Empty)?),
            Some(Place::Value(value)) => Ok(value),
            Some(Place::Register(reg)) => self.frame.word(reg).map(Number::generic),
            Some(Place::Bytes(bytes)) if (1..=16).contains(&bytes.len()) => {
                Ok(Number::new(Kind::unsigned(8 * bytes.len() as u8), little_endian(bytes)))
            }
            Some(_) => Err(Fault::NotAValue.into()),
        }
    }

    /// Runs up to the next piece or the end. With no place, the result is on the stack.
    #[inline]
    fn part(&mut self, ops: &'a [Op<'a>], next: &mut usize) -> Result<Option<Place<'a>>, Failure> {
        let mut place = None;
        while let Some(op) = ops.get(*next).filter(|op| !matches!(op.kind, OpKind::Piece { .. })) {
            *next += 1;
            self.listener.before(op, &mut self.stack);
            let outcome = match op.kind {
                OpKind::Uninitialized
                | OpKind::Nop
                | OpKind::Faulty(_)
                | OpKind::UnknownType
                | OpKind::Unsupported(_) => self.execute(op),
                _ if place.is_some() => Err(Fault::AfterLocation(op.opcode).into()),
                _ => self.execute(op),
            };
            self.listener.after(op, &mut self.stack, outcome.as_ref().err().copied());
            match outcome? {
                Next::Continue => {}
                Next::Jump(target) => *next = target,
                Next::Located(found) => place = Some(found),
            }
        }
        Ok(place)
    }

    #[inline]
    fn execute(&mut self, op: &'a Op<'a>) -> Result<Next<'a>, Failure> {
        let frame = self.frame;
        let result = match &op.kind {
            OpKind::Constant(value) => Number::generic(*value),
            OpKind::TypedConstant(value, _) => *value,
            OpKind::Address(address) => Number::generic(frame.relocate(*address)?),
            OpKind::RegisterValue { reg, offset } => Number::generic(frame.word(*reg)?.wrapping_add_signed(*offset)),
            OpKind::TypedRegister(reg, ty) => {
                // GCC means this register and the next by that, which the standard does not provide for.
                Place::Register(*reg)
                    .require(ty.kind.bits().into())
                    .or(Err(Failure::Unsupported("a type that is wider than its register")))?;
                Number::new(ty.kind, Place::Register(*reg).bits(frame, 0, ty.kind.bits())?)
            }
            OpKind::FrameOffset(offset) => Number::generic(frame.frame_base()?.wrapping_add_signed(*offset)),
            OpKind::CallFrameCfa => Number::generic(frame.cfa()?),
            OpKind::ThreadLocal => Number::generic(frame.thread_local(address(self.pop(op)?)?)?),
            OpKind::Deref { size, ty, has_space } => {
                let from = address(self.pop(op)?)?;
                if *has_space {
                    // x86-64 has one address space.
                    self.pop(op)?;
                    frame.mark(Marks::CONVENTION);
                }
                self.load(from, *size, ty.as_ref().map(|ty| ty.kind))?
            }
            OpKind::Pick(index) => {
                *self.top(op, usize::from(*index) + 1)?.first().ok_or(Fault::Underflow(op.opcode))?
            }
            OpKind::Abs => self.pop(op)?.magnitude(),
            OpKind::Neg => self.pop(op)?.negated(),
            OpKind::Not => self.pop(op)?.complement()?,
            OpKind::PlusConstant(value) => {
                let left = self.pop(op)?;
                left.apply(Arithmetic::Add, Number::generic(*value).convert(left.kind()))?
            }
            OpKind::Arithmetic(operation) => {
                let (left, right) = self.pop_pair(op)?;
                if matches!(operation, Arithmetic::Div | Arithmetic::Rem) {
                    self.mark_division(*operation, left, right);
                }
                left.apply(*operation, right)?
            }
            OpKind::Compare(comparison) => {
                let (left, right) = self.pop_pair(op)?;
                Number::generic(left.compare(*comparison, right).into())
            }
            OpKind::Convert(ty) => {
                let value = self.pop(op)?;
                if value.kind() == Kind::Generic && (ty.kind.bits() > 64 || ty.kind.is_float()) && value.as_signed() < 0
                {
                    frame.mark(Marks::CONVENTION);
                }
                value.convert(ty.kind)
            }
            OpKind::Reinterpret(ty) => match self.pop(op)? {
                value if value.kind().size() == ty.kind.size() => Number::new(ty.kind, value.bits()),
                value => return Err(Fault::SizeMismatch { size: value.kind().size() as u8, kind: ty.kind }.into()),
            },
            OpKind::EntryValue(inner) => frame.entry_value(inner)?,
            OpKind::ParameterRef(parameter) => frame.parameter_value(*parameter)?,
            OpKind::VariableValue(die) => {
                let variable = die.variable().ok_or(Fault::BadReference)?;
                let value =
                    frame.deeper(|| Object::of_variable(frame, variable, variable.location())?.number(frame))?;
                Number::generic(address(value).map(|_| value.extended() as u64)?)
            }
            _ => return self.control(op),
        };
        self.stack.push(result);
        Ok(Next::Continue)
    }

    /// The operations that push nothing.
    #[inline]
    fn control(&mut self, op: &'a Op<'a>) -> Result<Next<'a>, Failure> {
        match &op.kind {
            OpKind::StackValue => return Ok(Next::Located(Place::Value(self.top(op, 1)?[0]))),
            OpKind::Register(reg) => return Ok(Next::Located(Place::Register(*reg))),
            OpKind::ImplicitValue(bytes) => return Ok(Next::Located(Place::Bytes(bytes))),
            OpKind::ConstValue { bytes, .. } => return Ok(Next::Located(Place::Constant(bytes))),
            OpKind::ImplicitPointer { target, offset } => {
                return Ok(Next::Located(Place::Pointer { target: *target, offset: *offset }));
            }
            OpKind::Branch { conditional: true, .. } if self.pop(op)?.is_zero() => {}
            OpKind::Branch { target, .. } => return self.frame.spend().map(|()| Next::Jump(*target)),
            OpKind::Call(die) => return self.call(die.variable().ok_or(Fault::BadReference)?.location()),
            OpKind::Drop => drop(self.pop(op)?),
            OpKind::Swap => self.top(op, 2)?.rotate_right(1),
            OpKind::Rot => self.top(op, 3)?.rotate_right(1),
            OpKind::Uninitialized => self.frame.mark(Marks::UNINITIALIZED),
            OpKind::ObjectAddress => return Err(Fault::NoObject.into()),
            OpKind::Faulty(fault) => return Err((*fault).into()),
            OpKind::UnknownType => return Err(Failure::NotGiven(super::Detail::Type)),
            OpKind::Unsupported(what) => return Err(Failure::Unsupported(what)),
            _ => {}
        }
        Ok(Next::Continue)
    }

    /// The callee works on our stack. One without a location does nothing.
    #[cold]
    fn call(&mut self, location: &'a crate::program::location::Location<'a>) -> Result<Next<'a>, Failure> {
        let frame = self.frame;
        let ops = match frame.select(location) {
            Err(Absence::NoLocation) => return Ok(Next::Continue),
            found => &found?.ops,
        };
        let mut next = 0;
        let place = frame.deeper(|| self.part(ops, &mut next))?;
        if next < ops.len() {
            return Err(Failure::Unsupported("a call to a composite location"));
        }
        Ok(place.map_or(Next::Continue, Next::Located))
    }

    fn load(&self, from: u64, size: u8, kind: Option<Kind>) -> Result<Number, Failure> {
        let kind = match (kind, size) {
            (Some(kind), _) => kind,
            (None, 1..=8) => Kind::Generic,
            (None, 0) => return Err(Fault::SizeMismatch { size, kind: Kind::Generic }.into()),
            (None, _) => {
                self.frame.mark(Marks::WIDE_DEREF);
                Kind::unsigned(8 * size.min(16))
            }
        };
        Ok(Number::new(kind, self.frame.machine.load(from, size.min(16).into()).ok_or(Failure::Unreadable(from))?))
    }

    fn mark_division(&self, operation: Arithmetic, left: Number, right: Number) {
        let follows_type = left.kind() != Kind::Generic || operation == Arithmetic::Rem;
        if follows_type && !left.kind().is_float() && (left.as_signed() < 0 || right.as_signed() < 0) {
            self.frame.mark(Marks::CONVENTION);
        }
    }

    #[inline]
    fn pop(&mut self, op: &Op<'a>) -> Result<Number, Fault> {
        self.stack.pop().ok_or(Fault::Underflow(op.opcode))
    }

    #[inline]
    fn top(&mut self, op: &Op<'a>, count: usize) -> Result<&mut [Number], Fault> {
        let start = self.stack.len().checked_sub(count).ok_or(Fault::Underflow(op.opcode))?;
        Ok(&mut self.stack[start..])
    }

    /// Two operands of one type. clang mixes types, so a mismatch is marked and evaluation goes on.
    #[inline]
    fn pop_pair(&mut self, op: &Op<'a>) -> Result<(Number, Number), Fault> {
        let (right, left) = (self.pop(op)?, self.pop(op)?);
        if left.kind() == right.kind() {
            return Ok((left, right));
        }
        self.frame.mark(Marks::MIXED_TYPES);
        let kind = if left.kind() == Kind::Generic { right.kind() } else { left.kind() };
        Ok((left.convert(kind), right.convert(kind)))
    }
}

#[inline]
fn address(value: Number) -> Result<u64, Fault> {
    if value.kind().is_float() { Err(Fault::NotAnInteger) } else { Ok(value.bits() as u64) }
}
