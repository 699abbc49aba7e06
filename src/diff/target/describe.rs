//! Putting a doubt into words.

use super::Judge;
use super::doubts::Test;
use super::tracks::{Course, Leap, Reach, Sighting, Track};
use crate::checks::cause::Cause;
use crate::checks::evidence::evidence;
use crate::eval::format::{Style, number_text};
use crate::eval::frame::{Code, Frame, Position};
use crate::expr::bind::Bound;
use crate::number::Number;
use crate::report::{Finding, Place, rules};

/// How many of the possible values a finding lists, and how many changes are looked through for them.
const MAX_LISTED: usize = 6;
const MAX_LOOKED_AT: usize = 64;

fn text_of(track: &Track<'_, '_>, value: Number) -> String {
    number_text(track.leaf.ty, value, Style::Machine)
}

impl<'r, 'a> Judge<'r, 'a> {
    /// Some of the values that a leaf could rightly show, with one more than is listed if there are more.
    pub(super) fn possible_values(&self, sighting: &Sighting<'_, 'a>, course: &Course<'r>, test: Test) -> Vec<Number> {
        let track = &self.planner.tracks[sighting.track];
        let allowed = self.between_effects(track, course);
        let span = match test {
            Test::Superseded { awaited } => awaited..awaited + 1,
            Test::NeverTogether => course.span.clone(),
            _ => allowed.start.max(course.cursor).min(allowed.end.saturating_sub(1))..allowed.end,
        };
        let mut values = Vec::new();
        for value in course.history.values().within(span).take(MAX_LOOKED_AT) {
            let fits =
                test != Test::NeverTogether || self.holds_with_operands(sighting.probe, Some(value), Reach::ThisCall);
            if fits && !values.contains(&value) && values.len() <= MAX_LISTED {
                values.push(value);
            }
        }
        values.into_iter().filter_map(|value| track.leaf.number_behind(value)).collect()
    }

    #[cold]
    pub(super) fn describe(&self, sighting: &Sighting<'_, 'a>, course: &Course<'r>, test: Test) -> Finding {
        let Sighting { step, probe, bits, .. } = *sighting;
        let track = &self.planner.tracks[sighting.track];
        let possible = self.possible_values(sighting, course, test);
        let mut listed: Vec<String> = possible.iter().take(MAX_LISTED).map(|&value| text_of(track, value)).collect();
        if possible.len() > MAX_LISTED {
            listed.push("...".into());
        }
        // A wrong reading may have led the cursor astray, and then what lies ahead of it means nothing.
        let is_astray = matches!(test, Test::OutOfOrder { .. }) && course.leap.is_some();
        let expected = (!listed.is_empty() && !is_astray).then(|| listed.join(", "));
        let operands = probe.operands.iter().map(|&id| &self.planner.tracks[id]);
        let reason = match (test, &possible[..]) {
            (Test::NeverTogether, _) => {
                let shown = |operand: &Track<'r, 'a>| {
                    format!("{} = {}", operand.leaf.path, text_of(operand, operand.leaf.number(operand.settled.1)))
                };
                format!(
                    "which it never is in the reference while {}",
                    operands.clone().map(shown).collect::<Vec<_>>().join(", ")
                )
            }
            (Test::OutOfOrder { .. }, _) => match course.leap {
                Some(Leap { address: pc, line, bits, .. }) if bits != sighting.bits => format!(
                    "and has read {} on line {line}, at {pc}; the reference has those in the other order, so this \
                     reading or an earlier one is wrong",
                    text_of(track, track.leaf.number(bits))
                ),
                Some(_) => {
                    "out of the reference's order, so this reading or an earlier one of this call is wrong".into()
                }
                None => "which the reference has replaced several times by now".into(),
            },
            (_, [only]) => format!("where the reference has {}", text_of(track, *only)),
            (Test::NeverHeld, _) if track.leaf.is_pointer => {
                "where it never points in this call of the reference".into()
            }
            (Test::NeverHeld, _) => "which it never is in this call of the reference".into(),
            (Test::Stale { .. } | Test::Superseded { .. }, _) => "which the reference has replaced by now".into(),
            (Test::Early, _) => "which it is in the reference only after a later effect".into(),
        };
        // At a call, a variable is read by the location that holds during it.
        let code = Code { address: probe.point.address, ..step.site.code };
        let frame = Frame { position: Position::In(&code), view: probe.point.view, ..step.frame };
        let subject = Bound::variable(probe.variable);
        let operands: Vec<Bound<'a>> =
            operands.map(|operand| Bound::variable(self.planner.locals[operand.local].variable)).collect();
        let mut evidence = evidence(&frame, &subject, &operands.iter().collect::<Vec<_>>());
        // A cause that only turns one truth value into the other explains nothing.
        if let [only] = possible[..]
            && bits > 1
        {
            Cause::name_in(
                Cause::ALL.into_iter().find(|cause| cause.fits(&frame, &subject, None, only)),
                &mut evidence,
            );
        }
        let actual = text_of(track, track.leaf.number(bits));
        let message = format!("`{}` reads {actual}, {reason}", track.leaf.path);
        evidence.expected = expected;
        evidence.actual = Some(actual);
        let place = Place::in_run(step, probe.point, self.inputs.sources).of_variable(&track.leaf.path);
        Finding::new(rules::WRONG_VALUE, message, place).with(evidence)
    }
}
