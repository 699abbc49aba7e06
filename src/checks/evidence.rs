//! The evidence that goes with a finding: the narrated expression, and the operands with their places.

use crate::eval::format::Style;
use crate::eval::frame::Frame;
use crate::eval::readable::readable;
use crate::expr::bind::{Bound, Node};
use crate::program::lines::View;
use crate::program::location::Location;
use crate::program::ops::Expression;
use crate::query::reading::value_text;
use crate::report::{Evidence, Operand};

/// How the first variable of `subject` is evaluated here, and the other variables in `subject` and `operands`.
pub fn evidence<'a>(frame: &Frame<'_, 'a>, subject: &Bound<'a>, operands: &[&Bound<'a>]) -> Evidence {
    let mut variables = subject.variables();
    for found in operands.iter().flat_map(|operand| operand.variables()) {
        if !variables.iter().any(|(known, _)| std::ptr::eq(*known, found.0)) {
            variables.push(found);
        }
    }
    let mut variables = variables.into_iter();
    let mut evidence = variables.next().map_or(Evidence::default(), |(_, location)| narrate(frame, location));
    for (variable, location) in variables {
        let operand = Bound { ty: variable.ty(), node: Node::Variable(variable, location) };
        evidence.operands.push(Operand {
            name: variable.name.to_string(),
            value: value_text(frame, &operand, Style::Human),
            location: frame.select(location).map_or_default(readable),
        });
    }
    evidence
}

fn narrate<'a>(frame: &Frame<'_, 'a>, location: &'a Location<'a>) -> Evidence {
    let Ok(expression) = frame.select(location) else { return Evidence::default() };
    let ((narration, _), marks) = frame.marking(|| frame.narrate(expression));
    let mut evidence = Evidence { narration, ..Evidence::of_location(expression) };
    evidence.notes.extend(marks.descriptions().map(Into::into));
    let at_last_view = frame.at_view(View::LAST).select(location).ok();
    if at_last_view.map(Expression::to_string) != evidence.location {
        evidence.notes.push(format!(
            "this location holds only at GCC's location view {} of the address; gdb ignores views, and will not show it",
            frame.view.0
        ));
    }
    evidence
}
