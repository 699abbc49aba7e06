//! Each change of a subject's value or location, as it happens.

mod stillness;

use std::io;
use std::ops::Range;
use std::rc::Rc;

use cranelift_entity::{EntityRef, PrimaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::checks::{self, Check, Context, Flow, GO_ON, NewSite};
use crate::eval::format::{Coverage, MAX_SHOWN, State, Style, write_number, write_value};
use crate::eval::frame::Frame;
use crate::eval::object::Object;
use crate::eval::readable::readable;
use crate::eval::shortcut::{Shortcut, register_inputs};
use crate::eval::storage::{Bits, Place, Storage};
use crate::eval::{Absence, Failure, Marks};
use crate::expr::bind::{Bound, Node};
use crate::machine::Machine;
use crate::number::{Kind, Number, low_bits};
use crate::program::die::DieId;
use crate::program::ops::Expression;
use crate::program::stops::Point;
use crate::program::types::{Shape, Type};
use crate::query::{Subject, SubjectId};
use crate::run::{Call, Site, Step};
use crate::source::Sources;
use crate::table::index_type;
use crate::x86::Reg;
use stillness::{Resting, Roster, Stillness};

/// No more of an aggregate can be shown, so no more of it is compared.
const MAX_COMPARED: u64 = 32 * MAX_SHOWN as u64;

index_type! {
    /// A sink can keep what it makes of each label under this.
    pub LabelId
}
index_type!(pub ShownId);

/// The part of an observation that is the same each time its subject is seen at its address.
pub struct Label<'a> {
    pub id: LabelId,
    pub point: Point<'a>,
    pub variable: String,
    pub location: Rc<LocationText>,
    /// The text of the point's line, if its source is at hand.
    pub source: Option<String>,
}

/// Both are empty where there is no location.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct LocationText {
    pub operations: String,
    pub readable: String,
}

pub struct Observation<'o, 'a> {
    pub step: u64,
    pub call: Call,
    pub label: &'o Label<'a>,
    pub state: State,
    pub value: &'o str,
    pub failure: Option<Failure>,
    pub marks: Marks,
}

pub trait Sink {
    fn style(&self) -> Style;
    fn observation(&mut self, observation: &Observation<'_, '_>) -> io::Result<()>;
    fn flush(&mut self) -> io::Result<()>;
}

/// How a subject is read at one address.
enum Access<'a> {
    Direct(Shortcut, Kind),
    /// There is nothing to read, whatever the machine's state.
    Absent(Absence),
    /// Its value follows from these registers alone.
    FromRegisters(Bound<'a>, Vec<Reg>),
    /// It is an aggregate of this size in the frame.
    InFrame(Bound<'a>, Shortcut, u64),
    General(Bound<'a>),
}

/// One subject at one site.
pub struct Item<'a> {
    access: Access<'a>,
    shown: ShownId,
    /// Whether each call has its own.
    is_local: bool,
    ty: Option<&'a Type<'a>>,
    label: Label<'a>,
}

impl Item<'_> {
    fn resting(&self) -> Option<Resting> {
        let location = Rc::as_ptr(&self.label.location).addr();
        match self.access {
            Access::Direct(slot @ Shortcut::InFrame { base: Reg::RSP | Reg::RBP, .. }, _) => {
                Some(Resting { location, slot: Some(slot) })
            }
            Access::Absent(_) => Some(Resting { location, slot: None }),
            _ => None,
        }
    }
}

/// What was last shown of one variable or expression.
#[derive(Default)]
struct Shown {
    call: u64,
    /// The address of its interned [`LocationText`].
    location: usize,
    scalar: Option<Bits>,
    /// The contents of the registers that the value followed from.
    inputs: Vec<Option<u64>>,
    /// An aggregate's bytes, and where in memory they were at which step.
    contents: Vec<u8>,
    memory: Option<(Range<u64>, u64)>,
    text: String,
}

impl Shown {
    /// Whether the copy is of this memory, and the one instruction since then has not written to it.
    #[inline]
    fn is_untouched(&mut self, step: &Step<'_, '_>, range: &Range<u64>) -> bool {
        let Some((known, at)) = &mut self.memory else { return false };
        let is_untouched = known == range && *at + 1 == step.number && !step.written.may_touch(range);
        *at += u64::from(is_untouched);
        is_untouched
    }
}

pub struct Timeline<'s> {
    sink: &'s mut dyn Sink,
    style: Style,
    /// Whether to show a subject even when it has not changed.
    repeats: bool,
    shown: PrimaryMap<ShownId, Shown>,
    /// A subject is known by its expression, if it has one, and by its first variable.
    by_subject: FxHashMap<(Option<SubjectId>, Option<DieId>), ShownId>,
    /// The texts of some expressions, by the addresses of those.
    texts: FxHashMap<Vec<usize>, Rc<LocationText>>,
    interned: FxHashSet<Rc<LocationText>>,
    label_count: usize,
    /// These two are buffers, kept so that no step allocates.
    text: String,
    contents: Vec<u8>,
}

/// A timeline as a check.
pub struct Following<'s> {
    timeline: Timeline<'s>,
    stillness: Stillness,
}

impl<'s> From<Timeline<'s>> for Following<'s> {
    fn from(timeline: Timeline<'s>) -> Self {
        Self { timeline, stillness: Stillness::default() }
    }
}

impl<'a> Check<'a> for Following<'_> {
    type Plan = (Vec<Item<'a>>, Rc<Roster>);

    fn plan(
        &mut self,
        site: &mut NewSite<'_, 'a>,
        context: &mut Context<'_, 'a>,
    ) -> Result<Option<Self::Plan>, checks::Error> {
        let subjects = context.shown_at(site).into_iter();
        let items: Vec<_> =
            subjects.map(|subject| self.timeline.item(site.site, subject, context.inputs.sources)).collect();
        let resting = |item: &Item<'a>| if self.timeline.repeats { None } else { item.resting() };
        let roster = Roster::new(items.iter().map(|item| (item.shown, resting(item))).collect());
        Ok(if items.is_empty() { None } else { Some((items, roster)) })
    }

    #[inline]
    fn observe(&mut self, step: &Step<'_, 'a>, (items, roster): &Self::Plan, _: &mut Context<'_, 'a>) -> Flow {
        self.stillness.for_each_restless(step, roster, |index| self.timeline.show_change(step, &items[index]))?;
        GO_ON
    }

    fn pause(&mut self) -> Result<(), checks::Error> {
        Ok(self.timeline.sink.flush()?)
    }
}

impl<'s> Timeline<'s> {
    pub fn new(sink: &'s mut dyn Sink, repeats: bool) -> Self {
        Self {
            style: sink.style(),
            sink,
            repeats,
            shown: PrimaryMap::new(),
            by_subject: FxHashMap::default(),
            texts: FxHashMap::default(),
            interned: FxHashSet::default(),
            label_count: 0,
            text: String::new(),
            contents: Vec::new(),
        }
    }

    fn item<'a>(&mut self, site: &Site<'a>, subject: Subject<'a>, sources: &Sources) -> Item<'a> {
        let point = subject.point;
        let variables = subject.bound.as_ref().map_or_default(Bound::variables);
        let in_force: Vec<_> = variables
            .iter()
            .map(|(variable, location)| (&*variable.name, location.at(point.address, point.view)))
            .collect();
        let ty = subject.bound.as_ref().map(|bound| bound.ty);
        let access = match (subject.bound, &in_force[..]) {
            (None, _) => Access::Absent(Absence::OutOfScope),
            (Some(Bound { node: Node::Variable(_, location), .. }), [(_, None)]) => {
                Access::Absent(if location.is_list { Absence::Gap } else { Absence::NoLocation })
            }
            (Some(bound @ Bound { node: Node::Variable(..), ty }), [(_, Some(expression))]) => {
                let shortcut = ty.size.and_then(|size| Shortcut::of(&site.code, point.view, expression, size));
                if let (Some(shortcut), Some(kind)) = (shortcut, ty.scalar) {
                    Access::Direct(shortcut, kind)
                } else if let (Some(registers), Some(_)) = (register_inputs(expression), ty.size) {
                    Access::FromRegisters(bound, registers)
                } else if let (Some(shortcut), Some(size)) = (shortcut, ty.size) {
                    Access::InFrame(bound, shortcut, size.min(MAX_COMPARED))
                } else {
                    Access::General(bound)
                }
            }
            (Some(bound), _) => Access::General(bound),
        };
        let first = variables.first().map(|(variable, _)| variable.die.id());
        let shown = *self.by_subject.entry((subject.id, first)).or_insert_with(|| self.shown.push(Shown::default()));
        let is_local = variables.iter().any(|(variable, _)| point.has_automatic(variable));
        let label = Label {
            id: LabelId::new(self.label_count),
            point,
            variable: subject.name,
            source: sources.line_at(point),
            location: self.describe(&in_force),
        };
        self.label_count += 1;
        Item { access, shown, is_local, ty, label }
    }

    /// Equal texts are one object, so that a change of location is a change of address.
    fn describe(&mut self, in_force: &[(&str, Option<&Expression<'_>>)]) -> Rc<LocationText> {
        let key = in_force
            .iter()
            .map(|(_, expression)| expression.map_or(0, |found| std::ptr::from_ref(found).addr()))
            .collect();
        let text = self.texts.entry(key).or_insert_with(|| {
            let list = |write: fn(&Expression<'_>) -> String| match in_force {
                [(_, only)] => only.map_or_default(write),
                _ => in_force
                    .iter()
                    .filter_map(|(name, found)| Some(format!("{name}: {}", write((*found)?))))
                    .collect::<Vec<_>>()
                    .join("; "),
            };
            let text = Rc::new(LocationText {
                operations: list(|expression| expression.to_string()),
                readable: list(readable),
            });
            self.interned.get(&text).cloned().unwrap_or_else(|| {
                self.interned.insert(text.clone());
                text
            })
        });
        text.clone()
    }

    #[inline(always)]
    fn show_change<'a>(&mut self, step: &Step<'_, 'a>, item: &Item<'a>) -> io::Result<()> {
        let shown = &mut self.shown[item.shown];
        let call = if item.is_local { step.call.serial } else { 0 };
        let location = Rc::as_ptr(&item.label.location).addr();
        let is_news = self.repeats | (shown.call != call) | (shown.location != location);
        (shown.call, shown.location) = (call, location);
        match &item.access {
            Access::Direct(shortcut, kind) => match shortcut.read(step.machine(), kind.bits().div_ceil(8) as usize) {
                Some(raw) => {
                    let value = Number::new(*kind, raw);
                    if is_news || shown.scalar.is_none_or(|last| last.value != value.bits() || last.failure.is_some()) {
                        self.show_number(step, item, value, Marks::empty())?;
                    }
                }
                None => self.show_failure(step, item, shortcut.unreadable(step.machine()), is_news)?,
            },
            Access::Absent(absence) if is_news => self.show_failure(step, item, (*absence).into(), true)?,
            Access::Absent(_) => {}
            Access::FromRegisters(bound, registers) => {
                let now = || registers.iter().map(|reg| step.machine().word(*reg));
                if is_news || !now().eq(shown.inputs.iter().copied()) {
                    shown.inputs.clear();
                    shown.inputs.extend(now());
                    self.observe_generally(step, item, bound, is_news)?;
                }
            }
            Access::InFrame(bound, shortcut, size) => {
                let range = shortcut.address(step.machine()).map(|start| start..start.saturating_add(*size));
                if is_news || !range.is_some_and(|range| shown.is_untouched(step, &range)) {
                    self.observe_generally(step, item, bound, is_news)?;
                }
            }
            Access::General(bound) => self.observe_generally(step, item, bound, is_news)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn observe_generally<'a>(
        &mut self,
        step: &Step<'_, 'a>,
        item: &Item<'a>,
        bound: &Bound<'a>,
        is_news: bool,
    ) -> io::Result<()> {
        let frame = &step.frame.at_view(item.label.point.view);
        let (object, marks) = frame.marking(|| bound.object(frame));
        let shown = &mut self.shown[item.shown];
        let object = match object {
            Ok(object) => object,
            Err(failure) => return self.show_failure(step, item, failure, is_news),
        };
        if object.ty.scalar.is_some() {
            let bits = object.bits(frame);
            match object.number_from(bits) {
                _ if !is_news && shown.scalar == Some(bits) => return Ok(()),
                Ok(value) if value.bits() == bits.value => return self.show_number(step, item, value, marks),
                _ => shown.scalar = Some(bits),
            }
        } else {
            shown.scalar = None;
            if !aggregate_has_changed(shown, &mut self.contents, step, frame, &object) && !is_news {
                return Ok(());
            }
        }
        self.text.clear();
        let coverage = write_value(&mut self.text, frame, &Ok(object), self.style);
        // Padding can change, and so can what lies past the end of what is shown.
        if !is_news && shown.scalar.is_none() && shown.text == self.text {
            return Ok(());
        }
        shown.text.clone_from(&self.text);
        self.emit(step, item, coverage, marks)
    }

    #[inline(never)]
    fn show_number<'a>(&mut self, step: &Step<'_, 'a>, item: &Item<'a>, value: Number, marks: Marks) -> io::Result<()> {
        self.shown[item.shown].scalar =
            Some(Bits { value: value.bits(), known: low_bits(value.kind().bits()), failure: None });
        self.text.clear();
        match item.ty {
            // A pointer may have a string to show.
            Some(ty) if matches!(ty.shape(), Shape::Pointer { .. }) => {
                write_value(&mut self.text, &step.frame, &Ok(Object::of_number(ty, value)), self.style);
            }
            Some(ty) => write_number(&mut self.text, ty, value, self.style),
            None => {}
        }
        self.emit(step, item, Coverage { has_known_bits: true, ..Coverage::default() }, marks)
    }

    #[inline(never)]
    fn show_failure<'a>(
        &mut self,
        step: &Step<'_, 'a>,
        item: &Item<'a>,
        failure: Failure,
        is_news: bool,
    ) -> io::Result<()> {
        let (shown, bits) = (&mut self.shown[item.shown], Bits { value: 0, known: 0, failure: Some(failure) });
        if shown.scalar.replace(bits) == Some(bits) && !is_news {
            return Ok(());
        }
        shown.contents.clear();
        shown.text.clear();
        shown.memory = None;
        self.text.clear();
        let coverage = write_value(&mut self.text, &step.frame, &Err(failure), self.style);
        self.emit(step, item, coverage, Marks::empty())
    }

    fn emit<'a>(&mut self, step: &Step<'_, 'a>, item: &Item<'a>, coverage: Coverage, marks: Marks) -> io::Result<()> {
        if coverage.failure.is_some() && step.process_is_gone() {
            return Ok(());
        }
        let (label, value, failure) = (&item.label, &self.text, coverage.failure);
        self.sink.observation(&Observation {
            step: step.number,
            call: step.call,
            label,
            state: coverage.state(),
            value,
            failure,
            marks,
        })
    }
}

/// Brings the copy of an aggregate up to date. Gives false only if nothing in it has changed.
fn aggregate_has_changed<'a>(
    shown: &mut Shown,
    contents: &mut Vec<u8>,
    step: &Step<'_, 'a>,
    frame: &Frame<'_, 'a>,
    object: &Object<'a>,
) -> bool {
    let size = crate::eval::object::size_of(frame, object.ty).unwrap_or(0).min(MAX_COMPARED);
    contents.clear();
    if let Storage::Whole(Place::Memory(address)) = object.storage {
        let range = address..address.saturating_add(size);
        if shown.is_untouched(step, &range) {
            return false;
        }
        shown.memory = Some((range, step.number));
        contents.resize(size as usize, 0);
        if frame.machine.read(address, contents).is_none() {
            contents.clear();
        }
    } else {
        shown.memory = None;
        for offset in (0..8 * size).step_by(128) {
            let bits =
                object.storage.bits(frame, object.bit_offset.wrapping_add(offset), (8 * size - offset).min(128) as u32);
            contents.extend_from_slice([bits.value.to_le_bytes(), bits.known.to_le_bytes()].as_flattened());
        }
    }
    // The elements of a vector or a string can change while it stays as it is.
    if let Some((first, length)) = object.ty.container().and_then(|container| object.elements_in(frame, container).ok())
        && let (Ok(address), Ok(size)) = (first.address(), crate::eval::object::size_of(frame, first.ty))
    {
        shown.memory = None;
        let own_size = contents.len();
        contents.resize(own_size + size.saturating_mul(length.min(MAX_SHOWN as u64)).min(MAX_COMPARED) as usize, 0);
        frame.machine.read(address, &mut contents[own_size..]);
    }
    let has_changed = *contents != shown.contents;
    std::mem::swap(contents, &mut shown.contents);
    has_changed
}
