//! Floating-point formats, on raw bits. Everything rounds to nearest, as compiled code does.

use std::cmp::Ordering;
use std::fmt;

use rustc_apfloat::ieee::{BFloat, Double, Half, Quad, Single, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert, Status};

use super::{Arithmetic, Kind};

/// The formats are in order of rank, for C's usual arithmetic conversions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FloatFormat {
    Brain,
    Half,
    Single,
    Double,
    X87,
    Quad,
}

/// Runs `$body` with `$soft` naming the software type of `$format`.
macro_rules! with_soft_type {
    ($format:expr, $soft:ident => $body:expr) => {
        with_soft_type!(@arms $format, $soft, $body,
            Brain BFloat, Half Half, Single Single, Double Double, X87 X87DoubleExtended, Quad Quad)
    };
    (@arms $format:expr, $soft:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $format {
            $(FloatFormat::$variant => {
                type $soft = $type;
                $body
            })*
        }
    };
}

impl FloatFormat {
    #[inline]
    pub fn bits(self) -> u32 {
        [16, 16, 32, 64, 80, 128][self as usize]
    }

    pub(super) fn apply(self, operation: Arithmetic, left: u128, right: u128) -> Option<u128> {
        with_soft_type!(self, Soft => {
            let (left, right) = (Soft::from_bits(left), Soft::from_bits(right));
            let result = match operation {
                Arithmetic::Add => left + right,
                Arithmetic::Sub => left - right,
                Arithmetic::Mul => left * right,
                Arithmetic::Div => left / right,
                _ => return None,
            };
            Some(result.value.to_bits())
        })
    }

    pub(super) fn compare(self, left: u128, right: u128) -> Option<Ordering> {
        with_soft_type!(self, Soft => Soft::from_bits(left).partial_cmp(&Soft::from_bits(right)))
    }

    pub(super) fn convert(self, bits: u128, to: Self) -> u128 {
        if self == to {
            return bits;
        }
        // Quad holds every other format exactly, so going through it rounds only once.
        let wide: Quad = with_soft_type!(self, Soft => Soft::from_bits(bits).convert(&mut false).value);
        with_soft_type!(to, Soft => FloatConvert::<Soft>::convert(wide, &mut false).value.to_bits())
    }

    /// The truncated value, and whether it was in range.
    pub(super) fn to_integer(self, bits: u128, kind: Kind) -> (u128, bool) {
        let width = kind.bits() as usize;
        let result = with_soft_type!(self, Soft => {
            let value = Soft::from_bits(bits);
            let signed = kind.is_signed() || (kind == Kind::Generic && value.is_negative());
            if signed { value.to_i128(width).map(|value| value as u128) } else { value.to_u128(width) }
        });
        (result.value, !result.status.contains(Status::INVALID_OP))
    }

    pub(super) fn nearest(self, integer: u128, signed: bool) -> u128 {
        with_soft_type!(self, Soft => {
            if signed { Soft::from_i128(integer as i128) } else { Soft::from_u128(integer) }.value.to_bits()
        })
    }

    pub(super) fn parse(self, text: &str) -> Option<u128> {
        with_soft_type!(self, Soft => text.parse::<Soft>().ok().map(Float::to_bits))
    }

    pub(super) fn write(self, bits: u128, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Brain | Self::Half | Self::Single => {
                write!(f, "{:?}", f32::from_bits(self.convert(bits, Self::Single) as u32))
            }
            Self::Double => write!(f, "{:?}", f64::from_bits(bits as u64)),
            Self::X87 | Self::Quad => {
                let short = format!("{:?}", f64::from_bits(self.convert(bits, Self::Double) as u64));
                if self.parse(&short) == Some(bits) || self.compare(bits, bits).is_none() {
                    return f.write_str(&short);
                }
                with_soft_type!(self, Soft => write!(f, "{}", Soft::from_bits(bits)))
            }
        }
    }
}
