//! Expressions at the prompt: registers, earlier values, `@`, and the formats of `print` and `x`.

use super::commands::count;
use super::{Next, Prompt, refuse, say};
use crate::error::Error;
use crate::eval::Failure;
use crate::eval::format::Style;
use crate::eval::frame::Frame;
use crate::eval::modules::{Module, Modules};
use crate::eval::object::{Object, size_of};
use crate::eval::storage::{Place, Storage};
use crate::expr::Expr;
use crate::expr::bind::{BindError, Binder, Bound, Node};
use crate::number::{Kind, Number};
use crate::program::stops::Point;
use crate::program::types::Type;
use crate::query;
use crate::replay::moment::Live;
use crate::syntax::is_word_char;
use crate::x86::Reg;

const MAX_EXAMINED: u64 = 4096;
/// A larger value is not kept for `$1` and its like.
const MAX_KEPT: u64 = 64 << 10;

/// The letters after a slash, and the rest.
fn split_format(text: &str) -> (&str, &str) {
    let split = |text: &'_ str| text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len());
    text.strip_prefix('/').map_or(("", text), |text| (&text[..split(text)], text[split(text)..].trim()))
}

pub(super) fn register(frame: &Frame<'_, '_>, name: &str) -> Result<u64, Error> {
    let name = match name {
        "pc" => "rip",
        "sp" => "rsp",
        "fp" => "rbp",
        other => other,
    };
    let Some((reg, bits)) = Reg::named_part(name) else { return refuse(format!("there is no register `{name}`")) };
    let value = frame.machine.word(reg).map(|word| word & u64::MAX >> (64 - bits));
    value.map_or_else(|| refuse(format!("{name} is not known in this frame")), Ok)
}

/// The name by which an expression knows `$1`, which no variable of a program has.
fn name_of_value(number: usize) -> String {
    format!("__dwcheck_value_{number}")
}

impl<'a> Prompt<'_, 'a> {
    /// Where names are looked up: in the selected frame, or before the program runs, in `main`.
    pub(super) fn context(&self, live: Live<'_>) -> Result<Point<'a>, Error> {
        let main = || self.programs[0].routines_named("main").first()?.first_statement();
        match self.level(live) {
            Ok(level) => Ok(level.point),
            Err(error) => main().ok_or(error),
        }
    }

    /// The text with each `$register` replaced by its value, and each earlier value by its name.
    fn without_dollars(&self, text: &str, live: Live<'_>) -> Result<String, Error> {
        let mut parts = text.split('$').peekable();
        let mut done = parts.next().unwrap_or_default().to_string();
        while let Some(mut part) = parts.next() {
            // `$$` is the value before the last, and `$$N` the Nth before it.
            let is_relative = part.is_empty() && parts.peek().is_some();
            if is_relative {
                part = parts.next().unwrap_or_default();
            }
            let (name, rest) = part.split_at(part.find(|c| !is_word_char(c)).unwrap_or(part.len()));
            if name.starts_with(char::is_alphabetic) {
                let value = self.moment(live).read(&self.level(live)?, |frame| register(frame, name))?;
                let ty = if ["pc", "sp", "fp", "rip", "rsp", "rbp"].contains(&name) { "void *" } else { "long" };
                done += &format!("(({ty}){value:#x}){rest}");
                continue;
            }
            let last = self.values.len() as u64;
            let number = if is_relative { last.saturating_sub(count(name, 1)?) } else { count(name, last)? };
            if !(1..=last).contains(&number) {
                return refuse(format!("there is no value ${number}; `print` has shown {last}"));
            }
            done += &(name_of_value(number as usize) + rest);
        }
        Ok(done)
    }

    pub(super) fn bind(&self, text: &str, live: Live<'_>) -> Result<(Expr, Bound<'a>), Error> {
        let (expr, point) = (Expr::parse(&self.without_dollars(text, live)?)?, self.context(live)?);
        let none = Modules::default();
        let modules = if self.replay.point.is_some() { &self.replay.history.spot().modules } else { &none };
        match (Binder { given: &self.values, ..Binder::new(point, modules) }).expr(&expr) {
            Ok(bound) => Ok((expr, bound)),
            Err(BindError::UnknownName(name)) => Err(query::Error::not_in_scope(&name, &[point]).into()),
            Err(error) => refuse(format!("in `{text}`: {error}")),
        }
    }

    /// The same, where `first@count` is an array that starts at an object in memory.
    fn bind_with_repeats(&self, text: &str, live: Live<'_>) -> Result<Bound<'a>, Error> {
        let Some((first, length)) = text.rsplit_once('@').filter(|(_, length)| !length.starts_with('\'')) else {
            return Ok(self.bind(text, live)?.1);
        };
        let (first, bound_length) = (self.bind_with_repeats(first, live)?, self.bind(length, live)?.1);
        let count = self.moment(live).read(&self.level(live)?, |frame| bound_length.number(frame));
        let Some(count @ 1..) = count.ok().filter(|count| !count.kind().is_float()).map(Number::as_signed) else {
            return refuse(format!("`{}` is not a length", length.trim()));
        };
        let ty = self.programs[0].loader.array_of(first.ty, count as u64);
        let start = Bound { ty: first.ty.pointer_to(), node: Node::AddressOf(Box::new(first)) };
        Ok(Bound { ty, node: Node::Deref(Box::new(start)) })
    }

    fn bind_formatted<'t>(&self, rest: &'t str, live: Live<'_>) -> Result<(&'t str, Bound<'a>, Style), Error> {
        let (format, text) = split_format(rest);
        let style = match format {
            "" | "s" | "f" => Style::Human,
            "d" => Style::Machine,
            "u" => Style::Unsigned,
            "x" | "a" | "z" => Style::Hex,
            "o" => Style::Octal,
            "t" => Style::Binary,
            "c" => Style::Character,
            other => return refuse(format!("the formats are /d, /u, /x, /o, /t and /c, and not /{other}")),
        };
        let text = if text.is_empty() { "$" } else { text };
        Ok((text, self.bind_with_repeats(text, live)?, style))
    }

    pub(super) fn value_line(&self, rest: &str, live: Live<'_>) -> Result<String, Error> {
        let level = self.level(live)?;
        let (text, bound, style) = self.bind_formatted(rest, live)?;
        Ok(format!("{text} = {}", self.moment(live).text(&level, &bound, style)))
    }

    pub(super) fn print(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let function = rest.trim_start_matches('&');
        if self.bind(function, live).is_err()
            && let Ok(lines) = self.describe_address(function, live)
        {
            return say(lines.join("\n"));
        }
        let (line, level) = (self.value_line(rest, live)?, self.level(live)?);
        let (_, bound, _) = self.bind_formatted(rest, live)?;
        let kept = self.moment(live).read(&level, |frame| self.copy_of(frame, bound.ty, bound.object(frame)));
        let number = self.keep(kept);
        // A script's lines start with what it has asked for.
        say(if self.input.is_terminal() { format!("${number}: {line}") } else { line })
    }

    /// A value that stays as it is now, wherever the program goes. One with a part that is missing is missing whole.
    pub(super) fn copy_of(
        &self,
        frame: &Frame<'_, 'a>,
        ty: &'a Type<'a>,
        object: Result<Object<'a>, Failure>,
    ) -> Bound<'a> {
        let place = object.and_then(|object| {
            if ty.scalar.is_some() {
                return object.number(frame).map(Place::Value);
            }
            let size = size_of(frame, ty)?;
            if size > MAX_KEPT {
                return Err(Failure::Unsupported("an earlier value of this size"));
            }
            let byte = |index: u64| object.storage.bits(frame, object.bit_offset.wrapping_add(8 * index), 8);
            let bytes = (0..size).map(byte).map(|bits| bits.failure.map_or(Ok(bits.value as u8), Err));
            // A prompt ends with the process, and its values are few.
            Ok(Place::Bytes(bytes.collect::<Result<Vec<u8>, _>>()?.leak()))
        });
        Bound { ty, node: Node::Held(place.map(|place| Object::new(ty, Storage::Whole(place)))) }
    }

    /// Gives the number by which `$` names it from now on.
    pub(super) fn keep(&mut self, value: Bound<'a>) -> usize {
        self.values.push((name_of_value(self.values.len() + 1), value));
        self.values.len()
    }

    pub(super) fn examine(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (format, text) = split_format(rest);
        let (digits, letters) = format.split_at(format.find(|c: char| !c.is_ascii_digit()).unwrap_or(format.len()));
        if let Some(other) = letters.chars().find(|c| !"xduotacsibhwg".contains(*c)) {
            return refuse(format!(
                "`{other}` is neither a format (x, d, u, o, t, a, c, s, i) nor a unit (b, h, w, g)"
            ));
        }
        let (units, level) = (count(digits, 1)?.min(MAX_EXAMINED), self.level(live)?);
        let start = self.address_of(text, live)?;
        if letters.contains('s') {
            let (_, string) = self.bind(&format!("(char *){start:#x}"), live)?;
            return say(self.moment(live).text(&level, &string, Style::Human));
        } else if letters.contains('i') {
            return self.examine_code(start, units, live);
        }
        let usual_size = if letters.contains('a') {
            8
        } else if letters.contains('c') {
            1
        } else {
            4
        };
        let size: usize = letters.chars().find_map(|c| "bhwg".find(c)).map_or(usual_size, |power| 1 << power);
        let kind = Kind::Int { bits: 8 * size as u8, signed: letters.contains('d') };
        let cell = |address: &u64| match self.moment(live).read(&level, |frame| frame.machine.load(*address, size)) {
            Some(bits) if letters.contains(['d', 'u']) => format!("\t{}", Number::new(kind, bits)),
            Some(bits) if letters.contains('c') => format!("\t{bits} '{}'", (bits as u8).escape_ascii()),
            Some(bits) if letters.contains('t') => format!("\t{bits:0width$b}", width = 8 * size),
            Some(bits) if letters.contains('o') => format!("\t0{bits:o}"),
            Some(bits) => format!("\t{bits:#0width$x}", width = 2 + 2 * size),
            None => "\t<unavailable>".into(),
        };
        let addresses: Vec<u64> = (0..units).map(|index| start.wrapping_add(index * size as u64)).collect();
        let line = |row: &[u64]| format!("{:#x}:{}", row[0], row.iter().map(cell).collect::<String>());
        say(addresses.chunks((16 / size).min(8)).map(line).collect::<Vec<_>>().join("\n"))
    }

    /// A number is an address, and an aggregate or a function stands for its own.
    pub(super) fn address_of(&self, text: &str, live: Live<'_>) -> Result<u64, Error> {
        let level = self.level(live)?;
        let bound = match self.bind(text, live) {
            Ok((_, bound)) => bound,
            Err(error) => {
                let mut modules = self.replay.history.spot().modules.loaded().iter();
                let entry = |(_, module): &(_, Module<'a>)| {
                    Some(module.bias.live(module.program.routines_named(text).first()?.function.entry))
                };
                return modules.find_map(entry).ok_or(error);
            }
        };
        let start = self.moment(live).read(&level, |frame| match bound.ty.scalar {
            Some(_) => bound.number(frame).map(|number| number.bits() as u64),
            None => bound.object(frame)?.address(),
        });
        start.or_else(|failure| refuse(format!("`{text}` gives no address: {failure}")))
    }

    /// Each instruction has its address in the process, and then the one in its file, as all other commands show it.
    fn examine_code(&self, start: u64, count: u64, live: Live<'_>) -> Result<Next, Error> {
        let (modules, level) = (&self.replay.history.spot().modules, self.level(live)?);
        let Some(module) = modules.any_at(start) else { return refuse(format!("no file's code is at {start:#x}")) };
        let pc = self.moment(live).read(&level, |frame| frame.machine.word(Reg::RIP));
        let mut address = module.bias.file(start);
        for _ in 0..count {
            let marker = if pc == Some(module.bias.live(address)) { "=>" } else { "  " };
            say(format!(
                "{marker} {:#x} ({address})  {}",
                module.bias.live(address),
                module.program.disassemble(address)
            ))?;
            address = address.plus(module.program.instruction_at(address).len().max(1) as u64);
        }
        Ok(Next::Ask)
    }
}
