//! A stop as lldb would present it to Dexter: its frames, and values and types in lldb's words.

use rustc_apfloat::{Float, ieee};

use crate::eval::Failure;
use crate::eval::format::{Style, write_value};
use crate::eval::frame::Frame;
use crate::eval::object::Object;
use crate::eval::stack::StackFrame;
use crate::expr::Expr;
use crate::expr::bind::{Binder, Bound};
use crate::number::{Kind, Number};
use crate::program::declarator::Spelling;
use crate::program::types::{Flavor, Shape};
use crate::query::reading::{Doubt, Reading};
use crate::run::Step;

pub struct LldbStop<'s, 'a> {
    pub step: &'s Step<'s, 'a>,
    /// The innermost frame comes first.
    pub levels: Vec<StackFrame<'a>>,
}

/// What Dexter gets from lldb for an expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Printed {
    Text(String),
    NotEvaluable,
    OptimizedOut,
    Irretrievable,
}

fn text_of<'a>(frame: &Frame<'_, 'a>, object: Object<'a>) -> Result<String, Failure> {
    let ty = object.ty;
    let human = |object: &Object<'a>| {
        let mut text = String::new();
        write_value(&mut text, frame, &Ok(object.clone()), Style::Human);
        text
    };
    if ty.scalar.is_none() {
        let first = object.storage.bits(frame, object.bit_offset, object.width().clamp(1, 8) as u32).failure;
        let is_string = matches!(ty.shape(), Shape::Array { element, .. } if element.flavor() == Flavor::Char);
        return first.map_or_else(|| Ok(if is_string { human(&object) } else { ty.spelled(Spelling::Named) }), Err);
    }
    let value: Number = object.number(frame)?;
    Ok(match ty.shape() {
        Shape::Pointer { .. } => {
            let string = human(&object).split_once(" \"").map(|(_, rest)| format!(" \"{rest}"));
            format!("{:#018x}{}", value.bits(), string.unwrap_or_default())
        }
        Shape::Number(Flavor::Char) => format!("'{}'", [value.bits() as u8].escape_ascii()).replace("\\x00", "\\0"),
        // lldb prints with LLVM's own floats, of which these are a port, and pads with at most six zeros.
        _ if value.kind() == Kind::F32 => format!("{:6}", ieee::Single::from_bits(value.bits())),
        _ if value.kind().is_float() => format!("{:6}", ieee::Double::from_bits(value.convert(Kind::F64).bits())),
        _ => human(&object),
    })
}

impl<'a> LldbStop<'_, 'a> {
    pub fn line(&self, depth: usize) -> u32 {
        self.levels[depth].point.line.map_or(0, |at| at.line)
    }

    pub fn is_in(&self, depth: usize, file: &std::path::Path) -> bool {
        self.levels[depth].point.line.is_some_and(|at| at.file.is_named(file))
    }

    pub fn bind(&self, depth: usize, expr: &Expr) -> Option<Bound<'a>> {
        Binder::new(self.levels.get(depth)?.point, self.step.frame.modules).expr(expr).ok()
    }

    pub fn read(&self, depth: usize, expr: &Expr, is_type: bool) -> Printed {
        let Some(bound) = self.bind(depth, expr) else { return Printed::NotEvaluable };
        let read = |frame: &Frame<'_, 'a>| Reading::of(frame, || text_of(frame, bound.object(frame)?));
        match self.levels[depth].read(&self.step.frame, read).without_recovered() {
            Reading::Shown(_) if is_type => Printed::Text(bound.ty.spelled(Spelling::Named)),
            Reading::Shown(text) => Printed::Text(text),
            Reading::Recovered(_) | Reading::Unavailable(_) => Printed::OptimizedOut,
            Reading::CannotTell(Doubt::Failed(Failure::Unreadable(_) | Failure::BadPointer(_))) => {
                Printed::Irretrievable
            }
            Reading::CannotTell(_) => Printed::NotEvaluable,
        }
    }

    pub fn holds(&self, depth: usize, condition: &Expr) -> bool {
        let value = |bound: Bound<'a>| self.levels[depth].read(&self.step.frame, |frame| bound.number(frame));
        self.bind(depth, condition).is_some_and(|bound| value(bound).is_ok_and(|value| !value.is_zero()))
    }
}
