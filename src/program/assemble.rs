//! Reading a DWARF expression that a user wrote: operations as llvm-dwarfdump spells them, or bytes in hex. Text is
//! assembled to bytes, so that one decoder serves it and compilers' output alike.

use gimli::{DwOp, constants as dw};

use super::ops::{BaseType, Context, Expression};
use super::unit::Unit;
use crate::number::Kind;
use crate::syntax::{Scanner, SyntaxError};
use crate::x86::Reg;

#[derive(Clone, Debug, Default)]
pub struct Assembled {
    pub bytes: Vec<u8>,
    /// The types that the text named, under the offsets that the bytes use.
    pub types: Vec<BaseType>,
}

#[derive(Clone, Copy)]
enum OperandForm {
    Fixed(usize),
    Unsigned,
    Signed,
    Register,
    Type,
    Block,
    Nested,
}

fn operands(opcode: DwOp) -> &'static [OperandForm] {
    use OperandForm::*;
    match opcode {
        dw::DW_OP_const1u | dw::DW_OP_const1s | dw::DW_OP_pick | dw::DW_OP_deref_size | dw::DW_OP_xderef_size => {
            &[Fixed(1)]
        }
        dw::DW_OP_const2u | dw::DW_OP_const2s | dw::DW_OP_bra | dw::DW_OP_skip | dw::DW_OP_call2 => &[Fixed(2)],
        dw::DW_OP_const4u | dw::DW_OP_const4s | dw::DW_OP_call4 | dw::DW_OP_call_ref => &[Fixed(4)],
        dw::DW_OP_GNU_parameter_ref | dw::DW_OP_GNU_variable_value => &[Fixed(4)],
        dw::DW_OP_const8u | dw::DW_OP_const8s | dw::DW_OP_addr => &[Fixed(8)],
        dw::DW_OP_constu | dw::DW_OP_plus_uconst | dw::DW_OP_piece | dw::DW_OP_addrx | dw::DW_OP_constx => &[Unsigned],
        dw::DW_OP_GNU_addr_index | dw::DW_OP_GNU_const_index => &[Unsigned],
        dw::DW_OP_consts | dw::DW_OP_fbreg | DwOp(0x70..=0x8f) => &[Signed],
        dw::DW_OP_regx => &[Register],
        dw::DW_OP_bregx => &[Register, Signed],
        dw::DW_OP_bit_piece => &[Unsigned, Unsigned],
        dw::DW_OP_implicit_value => &[Block],
        dw::DW_OP_implicit_pointer | dw::DW_OP_GNU_implicit_pointer => &[Fixed(4), Signed],
        dw::DW_OP_entry_value | dw::DW_OP_GNU_entry_value => &[Nested],
        dw::DW_OP_const_type | dw::DW_OP_GNU_const_type => &[Type, Block],
        dw::DW_OP_regval_type | dw::DW_OP_GNU_regval_type => &[Register, Type],
        dw::DW_OP_deref_type | dw::DW_OP_GNU_deref_type | dw::DW_OP_xderef_type => &[Fixed(1), Type],
        dw::DW_OP_convert | dw::DW_OP_GNU_convert | dw::DW_OP_reinterpret | dw::DW_OP_GNU_reinterpret => &[Type],
        _ => &[],
    }
}

/// Reads an operator's name, with or without `DW_OP_`.
pub fn read_opcode(scanner: &mut Scanner<'_>) -> Result<DwOp, SyntaxError> {
    let word = scanner.word().ok_or_else(|| scanner.expected("a DWARF operation such as DW_OP_lit1"))?;
    let name = format!("DW_OP_{}", word.trim_start_matches("DW_OP_"));
    let known = || (0..=u8::MAX).filter_map(|code| Some((DwOp(code).static_string()?, DwOp(code))));
    known().find(|(known, _)| *known == name).map(|(_, opcode)| opcode).ok_or_else(|| {
        let hint = crate::syntax::did_you_mean(&name, known().map(|(name, _)| name));
        scanner.error_at(word, format!("`{word}` is not a DWARF operation{hint}"))
    })
}

fn push_leb128(bytes: &mut Vec<u8>, mut value: i128, signed: bool) {
    loop {
        let low = (value & 0x7f) as u8;
        value >>= 7;
        let done = if signed { value == -i128::from(low >> 6) } else { value == 0 };
        bytes.push(if done { low } else { low | 0x80 });
        if done {
            return;
        }
    }
}

impl Assembled {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let text = without_dump_heading(text);
        let words = text.split(|c: char| c.is_whitespace() || c == ',').map(|word| word.trim_start_matches("0x"));
        if let Ok(bytes) = hex::decode(words.collect::<String>()) {
            return Ok(Self { bytes, types: Vec::new() });
        }
        let mut assembled = Self::default();
        let mut scanner = Scanner::new(text);
        assembled.bytes = assembled.operations(&mut scanner)?;
        scanner.finish("`,` and another operation")?;
        Ok(assembled)
    }

    pub fn decode<'a>(&self, unit: Option<&'a Unit<'a>>) -> Expression<'a> {
        Expression::decode(&self.bytes, Context { unit, types: &self.types })
    }

    fn operations(&mut self, scanner: &mut Scanner<'_>) -> Result<Vec<u8>, SyntaxError> {
        let mut bytes = Vec::new();
        loop {
            self.operation(scanner, &mut bytes)?;
            if !scanner.eat(",") && !scanner.eat(";") && !scanner.rest().starts_with("DW_OP_") {
                return Ok(bytes);
            }
        }
    }

    /// Reads one operation with its operands.
    pub fn read_operation(scanner: &mut Scanner<'_>) -> Result<Self, SyntaxError> {
        let mut assembled = Self::default();
        let mut bytes = Vec::new();
        assembled.operation(scanner, &mut bytes)?;
        Ok(Self { bytes, ..assembled })
    }

    fn operation(&mut self, scanner: &mut Scanner<'_>, bytes: &mut Vec<u8>) -> Result<(), SyntaxError> {
        let opcode = read_opcode(scanner)?;
        bytes.push(opcode.0);
        if let 0x50..=0x8f = opcode.0 {
            skip_register_name(scanner, Reg(((opcode.0 - 0x50) % 32).into()))?;
        }
        for &operand in operands(opcode) {
            // LLVM puts commas between operands too.
            scanner.eat(",");
            self.operand(operand, scanner, bytes)?;
        }
        Ok(())
    }

    fn operand(
        &mut self,
        operand: OperandForm,
        scanner: &mut Scanner<'_>,
        bytes: &mut Vec<u8>,
    ) -> Result<(), SyntaxError> {
        match operand {
            OperandForm::Fixed(size) => bytes.extend(&scanner.integer(8 * size as u32)?.to_le_bytes()[..size]),
            OperandForm::Unsigned => push_leb128(bytes, (scanner.integer(64)? as u64).into(), false),
            OperandForm::Signed => push_leb128(bytes, (scanner.integer(64)? as i64).into(), true),
            OperandForm::Register => {
                let number = match scanner.word() {
                    Some(name) => register_named(scanner, name)?.0,
                    None => scanner.integer(16)? as u16,
                };
                push_leb128(bytes, number.into(), false);
            }
            OperandForm::Type => push_leb128(bytes, self.base_type(scanner)? as i128, false),
            OperandForm::Block => {
                let size = scanner.integer(16)? as u16;
                push_leb128(bytes, size.into(), false);
                for _ in 0..size {
                    bytes.push(scanner.integer(8)? as u8);
                }
            }
            OperandForm::Nested => {
                scanner.require("(")?;
                let inner = scanner.nested(|scanner| self.operations(scanner))?;
                scanner.require(")")?;
                push_leb128(bytes, inner.len() as i128, false);
                bytes.extend(inner);
            }
        }
        Ok(())
    }

    /// Reads `(0x2a) "unsigned int"`, `"unsigned int"`, `u32` or a bare offset, and gives the offset to encode.
    fn base_type(&mut self, scanner: &mut Scanner<'_>) -> Result<usize, SyntaxError> {
        let mut stated = None;
        if scanner.eat("(") {
            stated = Some(scanner.integer(32)? as usize);
            // With --verbose, llvm-dwarfdump adds the offset in the section.
            if scanner.eat("->") {
                scanner.integer(64)?;
            }
            scanner.require(")")?;
        }
        let Some(name) = scanner.quoted('"').or_else(|| scanner.word()) else {
            return stated.map_or_else(|| scanner.integer(32).map(|offset| offset as usize), Ok);
        };
        let unknown = || scanner.error_at(name, format!("unknown type `{name}`; write it as u32, i64, f64 and so on"));
        let kind = Kind::named(name).ok_or_else(unknown)?;
        if kind == Kind::Generic {
            return Ok(0);
        }
        let is_free = |offset: &usize| self.types.iter().all(|ty| ty.offset != *offset || *ty.name == *name);
        let offset = stated.into_iter().chain(1..).find(|offset| *offset != 0 && is_free(offset)).unwrap_or(1);
        self.types.push(BaseType { kind, name: name.into(), offset });
        Ok(offset)
    }
}

/// Lets a whole line of llvm-dwarfdump be pasted: `[0x1130, 0x1134): ...` or `DW_AT_location (...)`.
fn without_dump_heading(text: &str) -> &str {
    let text = text.trim();
    let split = match text.strip_prefix("DW_AT_") {
        Some(attribute) => attribute.split_once('('),
        None if text.starts_with('[') => text.split_once("): "),
        None => None,
    };
    let inner = split.map_or(text, |(_, rest)| rest);
    let has_extra_close = inner.matches(')').count() > inner.matches('(').count();
    if has_extra_close { inner.strip_suffix(')').unwrap_or(inner) } else { inner }
}

fn register_named(scanner: &Scanner<'_>, name: &str) -> Result<Reg, SyntaxError> {
    Reg::named(name).ok_or_else(|| scanner.error_at(name, format!("x86-64 has no register `{name}`")))
}

/// Passes over the `RDI` in `DW_OP_breg5 RDI+0`.
fn skip_register_name(scanner: &mut Scanner<'_>, reg: Reg) -> Result<(), SyntaxError> {
    if !scanner.rest().starts_with("DW_OP_")
        && let Some(name) = scanner.word()
        && register_named(scanner, name)? != reg
    {
        return Err(scanner.error_at(name, format!("register {} is {reg}, not {name}", reg.0)));
    }
    Ok(())
}
