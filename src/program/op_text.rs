//! Expressions as text, in llvm-dwarfdump's spelling. `assemble` reads it back.

use std::fmt;

use gimli::constants as dw;

use super::die::Die;
use super::ops::{BaseType, Expression, Op, OpKind};
use crate::number::Kind;
use crate::x86::Reg;

impl fmt::Display for Expression<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, op) in self.ops.iter().enumerate() {
            write!(f, "{}{op}", if number == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}

impl fmt::Display for BaseType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Generic => f.write_str("0x0"),
            kind if self.offset == 0 => write!(f, "{kind}"),
            kind if Kind::named(&self.name) == Some(kind) => write!(f, "({:#x}) \"{}\"", self.offset, self.name),
            // A name that does not tell the size and sign could not be read back.
            kind => write!(f, "({:#x}) \"{kind}\"", self.offset),
        }
    }
}

fn write_bytes(f: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    write!(f, " {:#x}", bytes.len())?;
    for byte in bytes {
        write!(f, " {byte:#04x}")?;
    }
    Ok(())
}

impl fmt::Display for Op<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let opcode = self.opcode;
        match (&self.kind, opcode.static_string()) {
            (OpKind::ConstValue { integer: Some(value), .. }, _) => return write!(f, "DW_AT_const_value({value})"),
            (OpKind::ConstValue { bytes, .. }, _) => return write!(f, "DW_AT_const_value({})", hex::encode(bytes)),
            (OpKind::Argument(number), _) => return write!(f, "DW_OP_LLVM_arg {number}"),
            (_, Some(name)) => f.write_str(name)?,
            (_, None) => write!(f, "{:#04x}", opcode.0)?,
        }
        let upper = |reg: &Reg| reg.to_string().to_uppercase();
        let in_section = |die: &Die<'_>| die.offset.to_unit_section_offset(&die.unit.raw.header).0;
        match &self.kind {
            OpKind::Constant(_) | OpKind::Address(_)
                if matches!(
                    opcode,
                    dw::DW_OP_addrx | dw::DW_OP_constx | dw::DW_OP_GNU_addr_index | dw::DW_OP_GNU_const_index
                ) =>
            {
                write!(f, " {:#x}", self.index)
            }
            OpKind::Constant(_) if (dw::DW_OP_lit0.0..=dw::DW_OP_lit31.0).contains(&opcode.0) => Ok(()),
            // The signed forms have the odd opcodes.
            OpKind::Constant(value) if opcode.0 % 2 == 1 => write!(f, " {:+}", *value as i64),
            OpKind::Constant(value) | OpKind::PlusConstant(value) => write!(f, " {value:#x}"),
            OpKind::Address(address) => write!(f, " {address}"),
            OpKind::TypedConstant(value, ty) => {
                write!(f, " {ty}")?;
                write_bytes(f, &value.bits().to_le_bytes()[..ty.kind.size()])
            }
            OpKind::Register(reg) => write!(f, " {}", upper(reg)),
            OpKind::RegisterValue { reg, offset } => write!(f, " {}{offset:+}", upper(reg)),
            OpKind::TypedRegister(reg, ty) => write!(f, " {} {ty}", upper(reg)),
            OpKind::FrameOffset(offset) => write!(f, " {offset:+}"),
            OpKind::Deref { size, ty: Some(ty), .. } => write!(f, " {size:#x} {ty}"),
            OpKind::Deref { size, .. } if !matches!(opcode, dw::DW_OP_deref | dw::DW_OP_xderef) => {
                write!(f, " {size:#x}")
            }
            OpKind::Pick(index) if opcode == dw::DW_OP_pick => write!(f, " {index:#x}"),
            OpKind::Convert(ty) | OpKind::Reinterpret(ty) => write!(f, " {ty}"),
            OpKind::Branch { distance, .. } => write!(f, " {distance:+}"),
            OpKind::Call(die) | OpKind::ParameterRef(die) if opcode != dw::DW_OP_call_ref => {
                write!(f, " {:#x}", die.offset.0)
            }
            OpKind::Call(die) | OpKind::VariableValue(die) => write!(f, " {:#x}", in_section(die)),
            OpKind::ImplicitPointer { target, offset } => write!(f, " {:#x} {offset:+}", in_section(target)),
            OpKind::EntryValue(inner) => write!(f, "({inner})"),
            OpKind::ImplicitValue(bytes) => write_bytes(f, bytes),
            OpKind::Piece { bits, .. } if opcode == dw::DW_OP_piece => write!(f, " {:#x}", bits / 8),
            OpKind::Piece { bits, offset } => write!(f, " {bits:#x} {offset:#x}"),
            OpKind::Faulty(_) => f.write_str(" <malformed>"),
            OpKind::Unsupported(_) => f.write_str(" <unsupported>"),
            _ => Ok(()),
        }
    }
}
