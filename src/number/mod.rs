//! Integers of up to 128 bits and floats, with the arithmetic that DWARF and the source languages share. Which types
//! may meet, and which operations are undefined, is for the callers to say.

mod float;

use core::fmt::NumBuffer;
use std::cmp::Ordering;
use std::fmt;

pub use float::FloatFormat;

/// The representation of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// DWARF's generic type: 64 bits, whose sign is chosen by each operator.
    Generic,
    Int {
        bits: u8,
        signed: bool,
    },
    Float(FloatFormat),
}

impl Kind {
    pub const U8: Self = Self::unsigned(8);
    pub const I32: Self = Self::signed(32);
    pub const I64: Self = Self::signed(64);
    pub const U64: Self = Self::unsigned(64);
    pub const I128: Self = Self::signed(128);
    pub const F32: Self = Self::Float(FloatFormat::Single);
    pub const F64: Self = Self::Float(FloatFormat::Double);

    pub const fn signed(bits: u8) -> Self {
        Self::Int { bits, signed: true }
    }

    pub const fn unsigned(bits: u8) -> Self {
        Self::Int { bits, signed: false }
    }

    /// How many bits carry the value.
    #[inline]
    pub fn bits(self) -> u32 {
        match self {
            Self::Generic => 64,
            Self::Int { bits, .. } => bits.into(),
            Self::Float(format) => format.bits(),
        }
    }

    /// How many bytes the value takes in memory.
    pub fn size(self) -> usize {
        if self == Self::Float(FloatFormat::X87) { 16 } else { self.bits().div_ceil(8) as usize }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Int { signed: true, .. })
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_))
    }

    /// The kind of a type as C, Rust, LLVM (`DW_ATE_signed_32`) or [`Kind`]'s own `Display` spells it.
    pub fn named(name: &str) -> Option<Self> {
        let width = |prefix: &str| name.strip_prefix(prefix)?.parse().ok().filter(|bits| (1..=128).contains(bits));
        // LLVM's synthetic types have no bit size, so `DW_ATE_unsigned_1` is a whole byte.
        let whole_bytes = |bits: u8| bits.next_multiple_of(8);
        let stdint = |prefix: &str| name.strip_circumfix(prefix, "_t")?.parse().ok();
        let stdint = |prefix: &str| stdint(prefix).filter(|bits| [8, 16, 32, 64, 128].contains(bits));
        if let Some(bits) = width("DW_ATE_signed_").map(whole_bytes).or(width("i")).or(stdint("int")) {
            return Some(Self::signed(bits));
        }
        if let Some(bits) = width("DW_ATE_unsigned_").map(whole_bytes).or(width("u")).or(stdint("uint")) {
            return Some(Self::unsigned(bits));
        }
        Some(match name {
            "generic" => Self::Generic,
            "f16" | "_Float16" => Self::Float(FloatFormat::Half),
            "bf16" | "__bf16" => Self::Float(FloatFormat::Brain),
            "f32" | "float" | "_Float32" => Self::F32,
            "f64" | "double" | "_Float64" | "_Float32x" => Self::F64,
            "f80" | "long double" | "_Float64x" => Self::Float(FloatFormat::X87),
            "f128" | "_Float128" | "__float128" => Self::Float(FloatFormat::Quad),
            "bool" | "_Bool" => Self::U8,
            "usize" | "size_t" | "uintptr_t" => Self::U64,
            "isize" | "ssize_t" | "intptr_t" | "ptrdiff_t" => Self::I64,
            _ => return Self::c_integer(name),
        })
    }

    /// A kind that C has no keyword for keeps its own name.
    pub fn c_name(self) -> String {
        let integers = ["char", "short", "int", "long", "__int128"];
        let unsigned = integers.map(|name| format!("unsigned {name}"));
        let mut names =
            integers.into_iter().chain(["float", "double", "long double"]).map(String::from).chain(unsigned);
        names.find(|name| Self::named(name) == Some(self)).unwrap_or_else(|| self.to_string())
    }

    fn c_integer(name: &str) -> Option<Self> {
        let mut bits = 32;
        let mut signed = true;
        for word in name.split(' ') {
            match word {
                "unsigned" => signed = false,
                "signed" | "int" => {}
                "char" => bits = 8,
                "short" => bits = 16,
                "long" => bits = 64,
                "__int128" => bits = 128,
                _ => return None,
            }
        }
        Some(Self::Int { bits, signed })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Generic => f.write_str("generic"),
            Self::Int { bits, signed } => write!(f, "{}{bits}", if *signed { 'i' } else { 'u' }),
            Self::Float(FloatFormat::Brain) => f.write_str("bf16"),
            Self::Float(format) => write!(f, "f{}", format.bits()),
        }
    }
}

/// An operation on two numbers of one kind that gives a third.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    /// This shift fills with zeros, whatever the kind.
    Shr,
    /// This shift copies the top bit, whatever the kind.
    Sar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>>", ">>"][self as usize]
    }
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        ["==", "!=", "<", "<=", ">", ">="][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum ArithmeticError {
    #[error("division by zero")]
    DivisionByZero,
    #[error("the operation needs integers")]
    NeedsIntegers,
}

/// A value with its kind. Bits above the kind's width are always zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Number {
    bits: u128,
    kind: Kind,
}

/// The lowest `count` bits set, for a count of 1 to 128.
#[inline]
pub fn low_bits(count: u32) -> u128 {
    u128::MAX >> (128 - count)
}

/// The little-endian value of at most 16 bytes.
#[inline]
pub fn little_endian(bytes: &[u8]) -> u128 {
    bytes.iter().take(16).rev().fold(0, |value, &byte| value << 8 | u128::from(byte))
}

impl Number {
    #[inline]
    pub fn new(kind: Kind, bits: u128) -> Self {
        Self { bits: bits & low_bits(kind.bits()), kind }
    }

    #[inline]
    pub fn generic(value: u64) -> Self {
        Self { bits: value.into(), kind: Kind::Generic }
    }

    /// The integer `value`, converted to `kind`.
    pub fn of(kind: Kind, value: i128) -> Self {
        Self::new(Kind::I128, value as u128).convert(kind)
    }

    /// Reads a decimal or hexadecimal integer, which wraps to `kind`, or for a float kind any decimal text.
    pub fn parse(kind: Kind, text: &str) -> Option<Self> {
        if let Kind::Float(format) = kind {
            return format.parse(text).map(|bits| Self::new(kind, bits));
        }
        let digits = text.trim_prefix(['-', '+']);
        if digits.contains('+') {
            return None;
        }
        let magnitude = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
            Some(hex) => u128::from_str_radix(hex, 16).ok()?,
            None => digits.parse().ok()?,
        };
        Some(Self::new(kind, if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude }))
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.kind
    }

    #[inline]
    pub fn bits(self) -> u128 {
        self.bits
    }

    /// The bits read as two's complement, whatever the kind.
    #[inline]
    pub fn as_signed(self) -> i128 {
        let unused = 128 - self.kind.bits();
        (self.bits << unused) as i128 >> unused
    }

    /// The bits extended to 128 by the kind's own sign.
    #[inline]
    pub fn extended(self) -> u128 {
        if self.kind.is_signed() { self.as_signed() as u128 } else { self.bits }
    }

    pub fn is_zero(self) -> bool {
        match self.kind {
            Kind::Float(format) => format.compare(self.bits, 0) == Some(Ordering::Equal),
            _ => self.bits == 0,
        }
    }

    pub fn is_nan(self) -> bool {
        matches!(self.kind, Kind::Float(format) if format.compare(self.bits, self.bits).is_none())
    }

    /// Keeps the value as far as `kind` can hold it. Integers wrap; floats truncate and saturate.
    #[inline]
    pub fn convert(self, kind: Kind) -> Self {
        let bits = match (self.kind, kind) {
            (Kind::Float(from), Kind::Float(to)) => from.convert(self.bits, to),
            (Kind::Float(from), _) => from.to_integer(self.bits, kind).0,
            (_, Kind::Float(to)) => to.nearest(self.extended(), self.kind.is_signed()),
            _ => self.extended(),
        };
        Self::new(kind, bits)
    }

    /// Whether the value is in range. Only a float that is too large for the integer `kind`, or is a NaN, is not.
    pub fn converts_to(self, kind: Kind) -> bool {
        match self.kind {
            Kind::Float(from) if !kind.is_float() => from.to_integer(self.bits, kind).1,
            _ => true,
        }
    }

    pub fn negated(self) -> Self {
        let sign = 1 << (self.kind.bits() - 1);
        Self::new(self.kind, if self.kind.is_float() { self.bits ^ sign } else { self.bits.wrapping_neg() })
    }

    pub fn magnitude(self) -> Self {
        let has_sign = !matches!(self.kind, Kind::Int { signed: false, .. });
        if has_sign && self.as_signed() < 0 { self.negated() } else { self }
    }

    pub fn complement(self) -> Result<Self, ArithmeticError> {
        self.apply(Arithmetic::Xor, Self::new(self.kind, u128::MAX))
    }

    /// Overflow wraps, division truncates, and a shift count is never masked. On the generic kind, division is signed
    /// and the remainder unsigned (DWARF 5, 2.5.1.4).
    #[inline]
    pub fn apply(self, operation: Arithmetic, other: Self) -> Result<Self, ArithmeticError> {
        let (left, right) = (self.bits, other.bits);
        if let Kind::Float(format) = self.kind {
            let bits = format.apply(operation, left, right).ok_or(ArithmeticError::NeedsIntegers)?;
            return Ok(Self::new(self.kind, bits));
        }
        let count = || u32::try_from(right).unwrap_or(u32::MAX);
        let bits = match operation {
            Arithmetic::Add => left.wrapping_add(right),
            Arithmetic::Sub => left.wrapping_sub(right),
            Arithmetic::Mul => left.wrapping_mul(right),
            Arithmetic::Div | Arithmetic::Rem if right == 0 => return Err(ArithmeticError::DivisionByZero),
            Arithmetic::Div if self.orders_as_signed() => self.as_signed().wrapping_div(other.as_signed()) as u128,
            Arithmetic::Div => left / right,
            Arithmetic::Rem if self.kind.is_signed() => self.as_signed().wrapping_rem(other.as_signed()) as u128,
            Arithmetic::Rem => left % right,
            Arithmetic::And => left & right,
            Arithmetic::Or => left | right,
            Arithmetic::Xor => left ^ right,
            Arithmetic::Shl => left.checked_shl(count()).unwrap_or(0),
            Arithmetic::Shr => left.checked_shr(count()).unwrap_or(0),
            Arithmetic::Sar => (self.as_signed() >> count().min(127)) as u128,
        };
        Ok(Self::new(self.kind, bits))
    }

    /// Generic values compare as signed (DWARF 5, 2.5.1.5), and floats by IEEE 754.
    #[inline]
    pub fn compare(self, comparison: Comparison, other: Self) -> bool {
        let order = match self.kind {
            Kind::Float(format) => format.compare(self.bits, other.bits),
            _ if self.orders_as_signed() => Some(self.as_signed().cmp(&other.as_signed())),
            _ => Some(self.bits.cmp(&other.bits)),
        };
        order.map_or(comparison == Comparison::Ne, |order| match comparison {
            Comparison::Eq => order.is_eq(),
            Comparison::Ne => order.is_ne(),
            Comparison::Lt => order.is_lt(),
            Comparison::Le => order.is_le(),
            Comparison::Gt => order.is_gt(),
            Comparison::Ge => order.is_ge(),
        })
    }

    /// Whether two numbers of one kind are the same value. Any NaN is the same as any other.
    pub fn same_as(self, other: Self) -> bool {
        self.compare(Comparison::Eq, other) || (self.is_nan() && other.is_nan())
    }

    fn orders_as_signed(self) -> bool {
        self.kind == Kind::Generic || self.kind.is_signed()
    }
}

/// Numbers print in decimal. A float prints as the shortest text that reads back to the same number of its kind.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, i64::try_from(self.extended() as i128)) {
            (Kind::Float(format), _) => format.write(self.bits, f),
            (kind, Ok(small)) if kind.is_signed() || small >= 0 => {
                f.write_str(small.format_into(&mut NumBuffer::new()))
            }
            (kind, _) if kind.is_signed() => f.write_str(self.as_signed().format_into(&mut NumBuffer::new())),
            _ => f.write_str(self.bits.format_into(&mut NumBuffer::new())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn float(text: &str) -> Number {
        Number::parse(Kind::F64, text).unwrap()
    }

    #[test]
    fn generic_values_divide_as_signed_and_leave_an_unsigned_remainder() {
        let (left, right) = (Number::of(Kind::Generic, -7), Number::generic(2));
        assert_eq!(left.apply(Arithmetic::Div, right).unwrap().as_signed(), -3);
        assert_eq!(left.apply(Arithmetic::Rem, right).unwrap().as_signed(), 1);
        assert_eq!(left.apply(Arithmetic::Div, Number::generic(0)), Err(ArithmeticError::DivisionByZero));
        assert!(left.compare(Comparison::Lt, right));
    }

    #[test]
    fn overflow_wraps_and_shift_counts_are_not_masked() {
        let apply = |left, operation, right| {
            Number::of(Kind::I32, left).apply(operation, Number::of(Kind::I32, right)).unwrap().as_signed()
        };
        assert_eq!(apply(i32::MIN.into(), Arithmetic::Div, -1), i32::MIN.into());
        assert_eq!(apply(1, Arithmetic::Shl, 32), 0);
        assert_eq!(apply(-8, Arithmetic::Sar, 200), -1);
        assert_eq!(apply(-8, Arithmetic::Shr, 28), 15);
    }

    #[test]
    fn conversions_extend_by_the_source_and_floats_saturate() {
        assert_eq!(Number::of(Kind::signed(8), -1).convert(Kind::U64).to_string(), "18446744073709551615");
        assert_eq!(Number::of(Kind::U8, -1).convert(Kind::I64).to_string(), "255");
        assert_eq!(float("-2.9").convert(Kind::I32).to_string(), "-2");
        assert_eq!(float("300").convert(Kind::U8).to_string(), "255");
        assert!(!float("300").converts_to(Kind::U8));
        assert_eq!(float("0.1").convert(Kind::F32).bits(), 0.1f32.to_bits().into());
    }

    #[test]
    fn a_nan_is_the_same_as_itself_but_not_equal() {
        let nan = float("0").apply(Arithmetic::Div, float("0")).unwrap();
        assert!(!nan.compare(Comparison::Eq, nan));
        assert!(nan.compare(Comparison::Ne, nan));
        assert!(nan.same_as(nan.negated()));
    }

    #[test]
    fn kinds_are_named_as_in_c_rust_and_llvm() {
        assert_eq!(Kind::named("long unsigned int"), Some(Kind::U64));
        assert_eq!(Kind::named("int16_t"), Some(Kind::signed(16)));
        assert_eq!(Kind::named("DW_ATE_unsigned_1"), Some(Kind::U8));
        assert_eq!(Kind::named("long double").map(Kind::size), Some(16));
        assert_eq!(Kind::named("u129"), None);
    }
}
