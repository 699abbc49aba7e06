//! Where a value is, and reading bits from there. Availability is kept per bit.

use std::rc::Rc;

use super::frame::Frame;
use super::{Absence, Failure};
use crate::number::{Number, little_endian, low_bits};
use crate::program::die::Die;
use crate::program::ops::Fault;
use crate::x86::Reg;

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Memory(u64),
    Register(Reg),
    Value(Number),
    Bytes(&'a [u8]),
    /// The bytes come from `DW_AT_const_value`. A string shorter than its array is padded with zeros.
    Constant(&'a [u8]),
    /// A pointer to a variable that has a value but no address.
    Pointer {
        target: Die<'a>,
        offset: i64,
    },
    Missing(Failure),
}

#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub place: Place<'a>,
    pub bits: u64,
    /// The offset of the piece within its place, in bits.
    pub offset: u64,
}

#[derive(Clone)]
pub enum Storage<'a> {
    Whole(Place<'a>),
    Pieces(Rc<[Piece<'a>]>),
}

/// Up to 128 bits, some of which may be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    pub value: u128,
    pub known: u128,
    /// This says why the first missing bit is missing.
    pub failure: Option<Failure>,
}

/// `count` bits of `bytes`, from bit `offset` on. Past the end they are zeros.
fn extract(bytes: &[u8], offset: u64, count: u32) -> u128 {
    let (bytes, shift) = (bytes.get((offset / 8) as usize..).unwrap_or_default(), offset % 8);
    let low = bytes.first_chunk().map_or_else(|| little_endian(bytes), |chunk| u128::from_le_bytes(*chunk));
    let high = match bytes.get(16) {
        Some(&byte) if shift > 0 => u128::from(byte) << (128 - shift),
        _ => 0,
    };
    (low >> shift | high) & low_bits(count)
}

impl Place<'_> {
    /// Fails if the place is too small for `bits`.
    #[inline]
    pub(super) fn require(&self, bits: u64) -> Result<(), Fault> {
        let size = match self {
            Self::Register(reg) => reg.size().unwrap_or(0),
            // LLVM describes any amount of zeroed memory with one zero.
            Self::Value(value) if *value == Number::generic(0) => return Ok(()),
            Self::Value(value) => value.kind().size(),
            Self::Bytes(bytes) => bytes.len(),
            _ => return Ok(()),
        };
        let has = 8 * size as u32;
        if bits <= has.into() {
            Ok(())
        } else {
            Err(Fault::TooSmall { has, needs: bits.try_into().unwrap_or(u32::MAX) })
        }
    }

    #[inline]
    pub(super) fn bits(&self, frame: &Frame<'_, '_>, offset: u64, count: u32) -> Result<u128, Failure> {
        match *self {
            Self::Memory(base) if offset.is_multiple_of(8) => {
                let address = base.wrapping_add(offset / 8);
                let bits =
                    frame.machine.load(address, count.div_ceil(8) as usize).ok_or(Failure::Unreadable(address))?;
                Ok(bits & low_bits(count))
            }
            Self::Memory(base) => {
                let (address, shift) = (base.wrapping_add(offset / 8), offset % 8);
                let size = (shift as usize + count as usize).div_ceil(8);
                let mut bytes = [0; 17];
                frame.machine.read(address, &mut bytes[..size]).ok_or(Failure::Unreadable(address))?;
                Ok(extract(&bytes, shift, count))
            }
            Self::Register(reg) if offset == 0 && count <= 64 => Ok(u128::from(frame.word(reg)?) & low_bits(count)),
            Self::Register(reg) => {
                Ok(extract(&frame.machine.register(reg).ok_or(Absence::Register(reg))?, offset, count))
            }
            Self::Value(value) => {
                self.require(offset.saturating_add(count.into()))?;
                Ok(value.bits().unbounded_shr(offset.min(128) as u32) & low_bits(count))
            }
            Self::Bytes(bytes) | Self::Constant(bytes) => Ok(extract(bytes, offset, count)),
            Self::Pointer { .. } => Err(Absence::ImplicitPointer.into()),
            Self::Missing(failure) => Err(failure),
        }
    }
}

impl<'a> Storage<'a> {
    /// Each place that holds some of these bits: with the offset in the place, the offset among the bits asked for,
    /// and how many it holds.
    pub fn parts(&self, offset: u64, count: u64) -> impl Iterator<Item = (Place<'a>, u64, u64, u64)> {
        let (whole, pieces) = match self {
            Self::Whole(place) => (Some((*place, offset, 0, count)), &[][..]),
            Self::Pieces(pieces) => (None, &pieces[..]),
        };
        let mut end = 0u64;
        whole.into_iter().chain(pieces.iter().filter_map(move |piece| {
            let start = end;
            end = end.saturating_add(piece.bits);
            let (from, to) = (start.max(offset), end.min(offset.saturating_add(count)));
            (from < to).then(|| (piece.place, piece.offset.wrapping_add(from - start), from - offset, to - from))
        }))
    }

    #[inline]
    pub fn bits(&self, frame: &Frame<'_, 'a>, offset: u64, count: u32) -> Bits {
        match self {
            Self::Whole(place) => match place.bits(frame, offset, count) {
                Ok(value) => Bits { value, known: low_bits(count), failure: None },
                Err(failure) => Bits { value: 0, known: 0, failure: Some(failure) },
            },
            Self::Pieces(_) => self.bits_in_parts(frame, offset, count),
        }
    }

    fn bits_in_parts(&self, frame: &Frame<'_, 'a>, offset: u64, count: u32) -> Bits {
        let mut bits = Bits { value: 0, known: 0, failure: None };
        for (place, from, at, size) in self.parts(offset, count.into()) {
            match place.bits(frame, from, size as u32) {
                Ok(value) => {
                    bits.value |= value << at;
                    bits.known |= low_bits(size as u32) << at;
                }
                Err(failure) => bits.failure = bits.failure.or(Some(failure)),
            }
        }
        if bits.known != low_bits(count) {
            bits.failure = bits.failure.or(Some(Absence::Hole.into()));
        }
        bits
    }
}
