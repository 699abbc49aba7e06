//! Each change of a subject's value or location, as it happens.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::watchlist::Subject;
use crate::arch::Reg;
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
use crate::program::ops::Expression;
use crate::program::stops::Point;
use crate::program::types::{Shape, Type};
use crate::run::{Call, Site, Step};
use crate::source::Sources;

/// No more of an aggregate can be shown, so no more of it is compared.
const MAX_COMPARED: u64 = 32 * MAX_SHOWN as u64;

/// The part of an observation that is the same each time its subject is seen at its address.
pub struct Label<'a> {
    /// Labels are numbered from 0, so that a sink can keep what it makes of each.
    pub id: usize,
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
    /// An aggregate of this size in the frame.
    InFrame(Bound<'a>, Shortcut, u64),
    General(Bound<'a>),
}

pub struct Item<'a> {
    access: Access<'a>,
    slot: usize,
    /// Whether each call has its own.
    is_local: bool,
    ty: Option<&'a Type<'a>>,
    label: Label<'a>,
}

/// What was last shown of one variable or expression.
#[derive(Default)]
struct Slot {
    call: u64,
    /// The address of its interned [`LocationText`].
    location: usize,
    scalar: Option<Bits>,
    /// Of the registers that the value followed from.
    inputs: Vec<Option<u64>>,
    /// An aggregate's bytes, and where in memory they were at which step.
    contents: Vec<u8>,
    memory: Option<(Range<u64>, u64)>,
    text: String,
}

impl Slot {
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
    slots: Vec<Slot>,
    slot_numbers: FxHashMap<(Option<usize>, usize), usize>,
    texts: FxHashMap<Vec<usize>, Rc<LocationText>>,
    interned: rustc_hash::FxHashSet<Rc<LocationText>>,
    labels: usize,
    text: String,
    contents: Vec<u8>,
}

impl<'s> Timeline<'s> {
    pub fn new(sink: &'s mut dyn Sink, repeats: bool) -> Self {
        let (slots, slot_numbers, texts, interned, labels, text, contents) = Default::default();
        Self { style: sink.style(), sink, repeats, slots, slot_numbers, texts, interned, labels, text, contents }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }

    pub fn plan<'a>(&mut self, site: &Site<'a>, subject: Subject<'a>, sources: &Sources) -> Item<'a> {
        let (point, variables) = (subject.point, subject.bound.as_ref().map(Bound::variables).unwrap_or_default());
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
                match (
                    ty.size.and_then(|size| Some((Shortcut::of(&site.code, point.view, expression, size)?, size))),
                    ty.scalar,
                    register_inputs(expression),
                ) {
                    (Some((shortcut, _)), Some(kind), _) => Access::Direct(shortcut, kind),
                    (_, _, Some(registers)) if ty.size.is_some() => Access::FromRegisters(bound, registers),
                    (Some((shortcut, size)), ..) => Access::InFrame(bound, shortcut, size.min(MAX_COMPARED)),
                    _ => Access::General(bound),
                }
            }
            (Some(bound), _) => Access::General(bound),
        };
        let first = variables.first().map_or(0, |(variable, _)| std::ptr::from_ref(*variable).addr());
        let slot = *self.slot_numbers.entry((subject.index, first)).or_insert(self.slots.len());
        self.slots.resize_with(self.slots.len().max(slot + 1), Slot::default);
        let is_local = variables.iter().any(|(variable, _)| point.has_automatic(variable));
        let label = Label {
            id: self.labels,
            point,
            variable: subject.name,
            source: sources.place(point).source,
            location: self.describe(&in_force),
        };
        self.labels += 1;
        Item { access, slot, is_local, ty, label }
    }

    /// Equal texts are one object, so that a change of location is a change of address.
    fn describe(&mut self, in_force: &[(&str, Option<&Expression<'_>>)]) -> Rc<LocationText> {
        let key = in_force
            .iter()
            .map(|(_, expression)| expression.map_or(0, |found| std::ptr::from_ref(found).addr()))
            .collect();
        let text = self.texts.entry(key).or_insert_with(|| {
            let list = |write: fn(&Expression<'_>) -> String| match in_force {
                [(_, only)] => only.map(write).unwrap_or_default(),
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

    #[inline]
    pub fn observe<'a>(&mut self, step: &Step<'_, 'a>, items: &[Item<'a>]) -> io::Result<()> {
        for item in items {
            let slot = &mut self.slots[item.slot];
            let (call, location) =
                (if item.is_local { step.call.serial } else { 0 }, Rc::as_ptr(&item.label.location).addr());
            let is_news = self.repeats | (slot.call != call) | (slot.location != location);
            (slot.call, slot.location) = (call, location);
            match &item.access {
                Access::Direct(shortcut, kind) => match shortcut.read(step.machine(), kind.bits().div_ceil(8) as usize)
                {
                    Some(raw) => {
                        let value = Number::new(*kind, raw);
                        if is_news
                            || slot.scalar.is_none_or(|last| last.value != value.bits() || last.failure.is_some())
                        {
                            self.show_number(step, item, value, Marks::empty())?;
                        }
                    }
                    None => self.show_failure(step, item, shortcut.unreadable(step.machine()), is_news)?,
                },
                Access::Absent(absence) if is_news => self.show_failure(step, item, (*absence).into(), true)?,
                Access::Absent(_) => {}
                Access::FromRegisters(bound, registers) => {
                    let now = || registers.iter().map(|reg| step.machine().word(*reg));
                    if is_news || !now().eq(slot.inputs.iter().copied()) {
                        slot.inputs.clear();
                        slot.inputs.extend(now());
                        self.observe_generally(step, item, bound, is_news)?;
                    }
                }
                Access::InFrame(bound, shortcut, size) => {
                    let range = shortcut.address(step.machine()).map(|start| start..start.saturating_add(*size));
                    if is_news || !range.is_some_and(|range| slot.is_untouched(step, &range)) {
                        self.observe_generally(step, item, bound, is_news)?;
                    }
                }
                Access::General(bound) => self.observe_generally(step, item, bound, is_news)?,
            }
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
        let slot = &mut self.slots[item.slot];
        let object = match object {
            Ok(object) => object,
            Err(failure) => return self.show_failure(step, item, failure, is_news),
        };
        if object.ty.scalar.is_some() {
            let bits = object.bits(frame);
            match object.number_from(bits) {
                _ if !is_news && slot.scalar == Some(bits) => return Ok(()),
                Ok(value) if value.bits() == bits.value => return self.show_number(step, item, value, marks),
                _ => slot.scalar = Some(bits),
            }
        } else {
            slot.scalar = None;
            if !aggregate_has_changed(slot, &mut self.contents, step, frame, &object) && !is_news {
                return Ok(());
            }
        }
        self.text.clear();
        let coverage = write_value(&mut self.text, frame, &Ok(object), self.style);
        // Padding can change, and so can what lies past the end of what is shown.
        if !is_news && slot.scalar.is_none() && slot.text == self.text {
            return Ok(());
        }
        slot.text.clone_from(&self.text);
        self.emit(step, item, coverage, marks)
    }

    #[inline(never)]
    fn show_number<'a>(&mut self, step: &Step<'_, 'a>, item: &Item<'a>, value: Number, marks: Marks) -> io::Result<()> {
        self.slots[item.slot].scalar =
            Some(Bits { value: value.bits(), known: low_bits(value.kind().bits()), failure: None });
        self.text.clear();
        match item.ty {
            // A pointer may have a string to show.
            Some(ty) if matches!(ty.shape(), Shape::Pointer { .. }) => {
                write_value(&mut self.text, &step.frame, &Ok(Object::of_number(ty, value)), self.style);
            }
            ty => ty.into_iter().for_each(|ty| write_number(&mut self.text, ty, value, self.style)),
        }
        self.emit(step, item, Coverage { has_known_bits: true, failure: None }, marks)
    }

    #[inline(never)]
    fn show_failure<'a>(
        &mut self,
        step: &Step<'_, 'a>,
        item: &Item<'a>,
        failure: Failure,
        is_news: bool,
    ) -> io::Result<()> {
        let (slot, bits) = (&mut self.slots[item.slot], Bits { value: 0, known: 0, failure: Some(failure) });
        if slot.scalar.replace(bits) == Some(bits) && !is_news {
            return Ok(());
        }
        slot.contents.clear();
        slot.text.clear();
        slot.memory = None;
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

/// Brings a slot's copy of an aggregate up to date. False only if nothing in it has changed.
fn aggregate_has_changed<'a>(
    slot: &mut Slot,
    contents: &mut Vec<u8>,
    step: &Step<'_, 'a>,
    frame: &Frame<'_, 'a>,
    object: &Object<'a>,
) -> bool {
    let size = crate::eval::object::size_of(frame, object.ty).unwrap_or(0).min(MAX_COMPARED);
    contents.clear();
    if let Storage::Whole(Place::Memory(address)) = object.storage {
        let range = address..address.saturating_add(size);
        if slot.is_untouched(step, &range) {
            return false;
        }
        slot.memory = Some((range, step.number));
        contents.resize(size as usize, 0);
        if frame.machine.read(address, contents).is_none() {
            contents.clear();
        }
    } else {
        slot.memory = None;
        for offset in (0..8 * size).step_by(128) {
            let bits =
                object.storage.bits(frame, object.bit_offset.wrapping_add(offset), (8 * size - offset).min(128) as u32);
            contents.extend_from_slice([bits.value.to_le_bytes(), bits.known.to_le_bytes()].as_flattened());
        }
    }
    let has_changed = *contents != slot.contents;
    std::mem::swap(contents, &mut slot.contents);
    has_changed
}
