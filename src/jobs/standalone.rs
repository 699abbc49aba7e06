//! `eval`: one expression on a machine that the user describes.

use crate::checks::locations::{MALFORMED_LOCATION, MIXED_TYPES};
use crate::error::Error;
use crate::eval::format::State;
use crate::eval::frame::{Frame, Ledger, Position};
use crate::eval::modules::Modules;
use crate::eval::narrate::{Narrated, describe_number};
use crate::eval::readable::readable;
use crate::eval::storage::{Place, Storage};
use crate::eval::{Absence, Detail, Failure, Marks};
use crate::expect::llvm::{Arguments, DebugValue, LlvmOperand};
use crate::machine::Snapshot;
use crate::number::{Kind, Number};
use crate::program::Loader;
use crate::program::assemble::Assembled;
use crate::program::lines::View;
use crate::program::ops::BaseType;
use crate::report::{Finding, Report};
use crate::x86::Reg;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("give `{0}` a value, as in --arg {0}=i32:-1")]
    Argument(String),
    #[error("--arg {name}: `{text}` is not a number of type {kind}")]
    NotANumber { name: String, text: String, kind: Kind },
    #[error("the expression reads {0}; give it a value, as in --reg {0}=1")]
    Register(Reg),
    #[error("the expression reads a register as it was on entry; give it a value, as in --entry-reg rdi=1")]
    EntryValue,
    #[error("the expression reads memory at {0:#x}; give it a value, as in --mem {0:#x}=1")]
    Memory(u64),
    #[error("the bytes name a type by its offset; say which, as in --type 0x2a=u32")]
    Type,
    #[error("the expression needs the frame base; give it with --frame-base")]
    FrameBase,
    #[error(transparent)]
    Other(Failure),
}

#[derive(Default)]
pub struct Setting {
    pub machine: Snapshot,
    pub on_entry: Snapshot,
    pub frame_base: Option<u64>,
    /// LLVM's notation needs each operand's name, its type if that was given, and its value as text.
    pub arguments: Vec<(String, Option<Kind>, String)>,
    /// An expression in bytes needs the types at the offsets that it names.
    pub types: Vec<BaseType>,
    /// The type of the variable, if the result is to be read as one.
    pub kind: Option<Kind>,
}

#[derive(serde::Serialize)]
pub struct Evaluation {
    pub location: String,
    pub readable: String,
    pub narration: Vec<Narrated>,
    pub state: State,
    pub value: Option<String>,
    /// Where the value is, or what it is, in words.
    pub result: String,
    pub notes: Vec<&'static str>,
}

fn argument(operand: &LlvmOperand, setting: &Setting) -> Result<Number, Error> {
    let LlvmOperand::Source(expr, written) = operand else {
        return operand.fixed_value(&setting.machine).map_err(refusal);
    };
    let missing = || Error::refused(Refusal::Argument(expr.text.clone()));
    let (name, kind, text) = setting.arguments.iter().find(|(name, ..)| *name == expr.text).ok_or_else(missing)?;
    let kind = kind.or(*written).unwrap_or(Kind::I64);
    Number::parse(kind, text)
        .ok_or_else(|| Error::refused(Refusal::NotANumber { name: name.clone(), text: text.clone(), kind }))
}

/// What the user has left out is not the expression's fault.
fn refusal(failure: Failure) -> Error {
    Error::refused(match failure {
        Failure::Unavailable(Absence::Register(reg)) => Refusal::Register(reg),
        Failure::Unavailable(Absence::NoEntryValue) => Refusal::EntryValue,
        Failure::Unreadable(address) => Refusal::Memory(address),
        Failure::NotGiven(Detail::Type) => Refusal::Type,
        Failure::NotGiven(Detail::FrameBase) => Refusal::FrameBase,
        other => Refusal::Other(other),
    })
}

fn describe(place: &Place<'_>) -> String {
    match place {
        Place::Memory(address) => format!("in memory at {address:#x}"),
        Place::Register(reg) => format!("in register {reg}"),
        Place::Value(value) => format!("the value {}", describe_number(*value)),
        Place::Bytes(bytes) | Place::Constant(bytes) => format!("the bytes {}", hex::encode(bytes)),
        Place::Pointer { .. } => "an implicit pointer".into(),
        Place::Missing(failure) => format!("nothing, because {failure}"),
    }
}

pub fn evaluate(text: &str, setting: &Setting) -> Result<(Evaluation, Report), Error> {
    let (loader, modules, ledger) = (Loader::default(), Modules::default(), Ledger::default());
    let (expression, arguments) = if DebugValue::is_written_in(text) {
        let value = DebugValue::parse(text)?;
        (value.expression(), value.operands.iter().map(|operand| argument(operand, setting)).collect::<Result<_, _>>()?)
    } else {
        let mut assembled = Assembled::parse(text)?;
        assembled.types.extend(setting.types.iter().cloned());
        (assembled.decode(None), Vec::new())
    };
    let expression = &loader.location_of(expression).entries[0].expression;
    let position = Position::Detached { frame_base: setting.frame_base };
    let frame = Frame {
        machine: &setting.machine,
        modules: &modules,
        position,
        view: View::LAST,
        on_entry: Some(&setting.on_entry),
        ledger: &ledger,
    };
    let mut listener = Arguments(&arguments, Vec::new());
    let (storage, marks) = frame.marking(|| frame.locate_with(expression, &mut listener));
    let storage = storage.unwrap_or_else(|failure| Storage::Whole(Place::Missing(failure)));
    let (result, natural) = match &storage {
        Storage::Whole(Place::Value(value)) => (describe(&Place::Value(*value)), value.kind()),
        Storage::Whole(place) => (describe(place), Kind::Generic),
        Storage::Pieces(pieces) => {
            let parts: Vec<String> =
                pieces.iter().map(|piece| format!("{} bits {}", piece.bits, describe(&piece.place))).collect();
            let bits = pieces.iter().fold(0u64, |sum, piece| sum.saturating_add(piece.bits));
            (parts.join("; then "), Kind::unsigned(bits.clamp(1, 128) as u8))
        }
    };
    // A generic value has no sign, and is shown with one as debuggers do.
    let kind = setting.kind.unwrap_or(if natural == Kind::Generic { Kind::I64 } else { natural });
    let bits = storage.bits(&frame, 0, kind.bits());
    let mut failures = storage
        .parts(0, u64::MAX)
        .filter_map(|(place, ..)| if let Place::Missing(failure) = place { Some(failure) } else { None });
    let mut report = Report::of_listing(Vec::new());
    let mut add = |rule, message: String| report.findings.push(Finding::new(rule, message, Default::default()));
    let state = match failures.find(|failure| *failure != Absence::Empty.into()) {
        Some(Failure::Malformed(fault)) => {
            add(MALFORMED_LOCATION, fault.to_string());
            State::Error
        }
        Some(failure) => return Err(refusal(failure)),
        None if bits.failure.is_none() => State::Value,
        None if bits.known == 0 => State::OptimizedOut,
        None => State::Partial,
    };
    for (mark, rule) in [(Marks::MIXED_TYPES, MIXED_TYPES), (Marks::WIDE_DEREF, MALFORMED_LOCATION)] {
        for words in (marks & mark).descriptions() {
            add(rule, words.into());
        }
    }
    let value = (state == State::Value).then(|| Number::new(kind, bits.value).to_string());
    let is_told = setting.kind.is_none() && matches!(storage, Storage::Whole(Place::Value(_)));
    let mut result = format!("result: {result}");
    if !is_told && let Some(value) = &value {
        result += &format!(", which as {kind} is {value}");
    }
    let notes = (marks & Marks::CONVENTION).descriptions().collect();
    Ok((
        Evaluation {
            location: expression.to_string(),
            readable: readable(expression),
            narration: listener.1,
            state,
            value,
            result,
            notes,
        },
        report,
    ))
}
