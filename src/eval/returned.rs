//! The value that a function is returning, from where the calling convention puts it.

use super::frame::Frame;
use super::object::Object;
use super::storage::{Place, Storage};
use crate::number::{FloatFormat, Kind, Number};
use crate::program::passing::Passing;
use crate::program::types::Type;
use crate::program::unit::Language;
use crate::x86::Reg;

const ST0: Reg = Reg(33);

impl<'a> Frame<'_, 'a> {
    /// The frame must be at a return, or just after one. `first_argument` is what rdi held when the call began.
    pub fn returned(&self, ty: &'a Type<'a>, language: Language, first_argument: Option<u64>) -> Option<Object<'a>> {
        let is_integer = match ty.passing(language)? {
            Passing::Vector => return Some(Object::new(ty, Storage::Whole(Place::Register(Reg::XMM0)))),
            Passing::X87 => {
                let bits = u128::from_le_bytes(*self.machine.register(ST0)?.first_chunk()?);
                return Some(Object::of_number(ty, Number::new(Kind::Float(FloatFormat::X87), bits)));
            }
            // A function that only its own file calls need not give the address back.
            Passing::Memory if self.machine.word(Reg::RAX) != first_argument => return None,
            Passing::Memory => return Some(Object::at(ty, first_argument?)),
            Passing::Words { is_integer } => is_integer,
        };
        let (mut integers, mut vectors) =
            ([Reg::RAX, Reg::RDX].into_iter(), [Reg::XMM0, Reg(Reg::XMM0.0 + 1)].into_iter());
        let mut bits = 0;
        for (index, is_integer) in is_integer.into_iter().enumerate() {
            let reg = if is_integer { integers.next() } else { vectors.next() }?;
            bits |= u128::from(self.machine.word(reg)?) << (64 * index);
        }
        Some(Object::of_number(ty, Number::new(Kind::unsigned(128), bits)))
    }
}
