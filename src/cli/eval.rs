//! `dwcheck eval`

use std::io::Write;

use super::options::{ListingFormat, pair};
use crate::error::Error;
use crate::jobs::standalone::{Setting, evaluate};
use crate::machine::register_bytes;
use crate::number::{Kind, Number};
use crate::program::ops::BaseType;
use crate::render::terminal::styled_output;
use crate::render::{evaluation, json, text};
use crate::x86::Reg;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dwcheck eval 'DW_OP_breg5 0, DW_OP_lit3, DW_OP_lt, DW_OP_stack_value' --reg rdi=-1\n  \
                        dwcheck eval '75 00 33 2d 9f' --reg rdi=-1\n  \
                        dwcheck eval '!DIArgList(a), !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_constu, 3, DW_OP_lt, \
                        DW_OP_stack_value)' --arg a=u64:-1\n\n\
                        A VALUE is an integer or a float, with a type before it if that matters: -1, 0xff, 2.5, f32:2.5, u8:7."
)]
pub struct Arguments {
    /// Operations as llvm-dwarfdump prints them, bytes in hex, or LLVM IR or MIR
    #[arg(value_name = "EXPRESSION")]
    expression: String,
    /// A register's value
    #[arg(long, value_name = "NAME=VALUE", value_parser = register)]
    reg: Vec<(Reg, Number)>,
    /// A register's value on entry to the function
    #[arg(long, value_name = "NAME=VALUE", value_parser = register)]
    entry_reg: Vec<(Reg, Number)>,
    /// A value in memory: 8 bytes, unless it has a type
    #[arg(long, value_name = "ADDRESS=VALUE", value_parser = memory)]
    mem: Vec<(u64, Number)>,
    /// The address for DW_OP_fbreg and DW_OP_call_frame_cfa
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    frame_base: Option<u64>,
    /// An operand of an LLVM expression
    #[arg(long, value_name = "NAME=VALUE", value_parser = argument)]
    arg: Vec<(String, Option<Kind>, String)>,
    /// The base type that bytes refer to by its offset
    #[arg(long = "type", value_name = "OFFSET=TYPE", value_parser = base_type)]
    types: Vec<BaseType>,
    /// Read the result as a variable of this type
    #[arg(long = "as", value_name = "TYPE", value_parser = kind)]
    kind: Option<Kind>,
    #[arg(long, value_enum, default_value_t)]
    format: ListingFormat,
}

fn kind(text: &str) -> Result<Kind, String> {
    Kind::named(text).ok_or(format!("`{text}` is not a type such as u32, i64 or f64"))
}

fn address(text: &str) -> Result<u64, String> {
    Number::parse(Kind::U64, text).map(|value| value.bits() as u64).ok_or(format!("`{text}` is not an address"))
}

fn typed(text: &str) -> Result<(Option<Kind>, &str), String> {
    text.split_once(':').map_or(Ok((None, text)), |(name, value)| Ok((Some(kind(name)?), value)))
}

fn value(text: &str, integer: Kind) -> Result<Number, String> {
    let (kind, digits) = typed(text)?;
    let kinds = kind.map_or([integer, Kind::F64], |kind| [kind; 2]);
    kinds.into_iter().find_map(|kind| Number::parse(kind, digits)).ok_or(format!("`{digits}` is not a number"))
}

fn register(text: &str) -> Result<(Reg, Number), String> {
    let (name, text) = pair(text, "NAME=VALUE")?;
    let (reg, bits) = Reg::named_part(name).ok_or(format!("x86-64 has no register `{name}`"))?;
    Ok((reg, value(text, Kind::unsigned(if reg.size() > Some(8) { 128 } else { bits }))?))
}

fn memory(text: &str) -> Result<(u64, Number), String> {
    pair(text, "ADDRESS=VALUE").and_then(|(at, text)| Ok((address(at)?, value(text, Kind::U64)?)))
}

fn argument(text: &str) -> Result<(String, Option<Kind>, String), String> {
    let (name, text) = pair(text, "NAME=VALUE")?;
    typed(text).map(|(kind, digits)| (name.trim_start_matches('%').into(), kind, digits.into()))
}

fn base_type(text: &str) -> Result<BaseType, String> {
    let (offset, name) = pair(text, "OFFSET=TYPE")?;
    Ok(BaseType { kind: kind(name)?, name: name.into(), offset: address(offset)? as usize })
}

pub fn run(arguments: Arguments) -> Result<u8, Error> {
    let Arguments { expression, reg, entry_reg, mem, frame_base, arg, types, kind, format } = arguments;
    let mut setting = Setting { frame_base, arguments: arg, types, kind, ..Setting::default() };
    for (snapshot, given) in [(&mut setting.machine, reg), (&mut setting.on_entry, entry_reg)] {
        given
            .into_iter()
            .for_each(|(reg, value)| snapshot.set_register(reg, register_bytes(&value.bits().to_le_bytes())));
    }
    mem.into_iter().for_each(|(address, value)| {
        setting.machine.set_memory(address, &value.bits().to_le_bytes()[..value.kind().size()])
    });
    let (evaluated, report) = evaluate(&expression, &setting)?;
    let mut out = styled_output();
    match format {
        ListingFormat::Text => {
            evaluation::write_text(&mut out, &evaluated)?;
            text::write_findings(&mut out, &report, false)?;
        }
        ListingFormat::Json => {
            evaluation::write_json(&mut out, &evaluated)?;
            report.findings.iter().try_for_each(|finding| json::write_record(&mut out, "finding", finding))?;
            json::write_summary(&mut out, &[&report])?;
        }
    }
    out.flush()?;
    Ok(report.outcome().exit_status())
}
