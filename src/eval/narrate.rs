//! An evaluation told operation by operation, with the stack after each.

use super::Failure;
use super::frame::Frame;
use super::interpreter::{Listener, Stack};
use super::storage::Storage;
use crate::number::{Kind, Number};
use crate::program::ops::{Expression, Op};

/// An expression that loops is told only this far.
const MAX_LINES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Narrated {
    pub operation: String,
    /// The bottom of the stack comes first.
    pub stack: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// A stack entry with its type. A generic one has no sign, so where that matters both readings are given.
pub fn describe_number(value: Number) -> String {
    match (value.kind(), value.as_signed()) {
        (Kind::Generic, 0..=0xffff) => value.to_string(),
        (Kind::Generic, signed @ -0x8000_0000..0) => format!("{:#x} ({signed})", value.bits()),
        (Kind::Generic, _) => format!("{:#x}", value.bits()),
        (kind, _) => format!("{value}:{kind}"),
    }
}

impl<'a> Listener<'a> for Vec<Narrated> {
    fn after(&mut self, op: &'a Op<'a>, stack: &mut Stack, failure: Option<Failure>) {
        if self.len() < MAX_LINES {
            let stack = stack.iter().copied().map(describe_number).collect();
            self.push(Narrated {
                operation: op.to_string(),
                stack,
                failure: failure.map(|failure| failure.to_string()),
            });
        }
    }
}

impl<'a> Frame<'_, 'a> {
    pub fn narrate(&self, expression: &'a Expression<'a>) -> (Vec<Narrated>, Result<Storage<'a>, Failure>) {
        let mut lines = Vec::new();
        let storage = self.locate_with(expression, &mut lines);
        (lines, storage)
    }
}
