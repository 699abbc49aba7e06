//! The commands that look at the current step.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use super::commands::count;
use super::{Next, Prompt, refuse, say};
use crate::checks::evidence::evidence;
use crate::error::Error;
use crate::eval::format::Style;
use crate::eval::frame::Frame;
use crate::eval::readable::readable;
use crate::eval::stack::StackFrame;
use crate::expr::Expr;
use crate::expr::bind::{BindError, Binder, Bound};
use crate::number::{Kind, Number};
use crate::program::variable::Variable;
use crate::query;
use crate::render::text::narration_lines;
use crate::render::{counted, stop};
use crate::replay::follower::Follower;
use crate::replay::moment::Live;
use crate::syntax::is_word_char;
use crate::x86::Reg;

const LISTED_LINES: u32 = 10;
const MAX_LISTED_VALUES: usize = 200;
const MAX_EXAMINED: u64 = 4096;

/// The letters after a slash, and the rest.
fn split_format(text: &str) -> (&str, &str) {
    let split = |text: &'_ str| text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len());
    text.strip_prefix('/').map_or(("", text), |text| (&text[..split(text)], text[split(text)..].trim()))
}

fn register(frame: &Frame<'_, '_>, name: &str) -> Result<u64, Error> {
    let name = match name {
        "pc" => "rip",
        "sp" => "rsp",
        other => other,
    };
    let Some((reg, bits)) = Reg::named_part(name) else { return refuse(format!("there is no register `{name}`")) };
    let value = frame.machine.word(reg).map(|word| word & u64::MAX >> (64 - bits));
    value.map_or_else(|| refuse(format!("{name} is not known in this frame")), Ok)
}

impl<'a> Prompt<'_, 'a> {
    /// The text with each `$register` replaced by its value.
    pub(super) fn with_registers(&self, text: &str, live: Live<'_>) -> Result<String, Error> {
        let mut parts = text.split('$');
        let start = parts.next().unwrap_or_default().to_string();
        parts.try_fold(start, |done, part| {
            let (name, rest) = part.split_at(part.find(|c| !is_word_char(c)).unwrap_or(part.len()));
            let value = self.moment(live).read(&self.level(live)?, |frame| register(frame, name))?;
            Ok(format!("{done}((long){value:#x}){rest}"))
        })
    }

    pub(super) fn bind(&self, text: &str, live: Live<'_>) -> Result<(Expr, StackFrame<'a>, Bound<'a>), Error> {
        let (expr, level) = (self.parse(text, live)?, self.level(live)?);
        match Binder::new(level.point, &self.replay.history.spot().modules).expr(&expr) {
            Ok(bound) => Ok((expr, level, bound)),
            Err(BindError::UnknownName(name)) => Err(query::Error::not_in_scope(&name, &[level.point]).into()),
            Err(error) => refuse(format!("in `{text}`: {error}")),
        }
    }

    pub(super) fn value_line(&self, rest: &str, live: Live<'_>) -> Result<String, Error> {
        let (style, text) = match split_format(rest) {
            ("", text) => (Style::Human, text),
            ("d", text) => (Style::Machine, text),
            ("x", text) => (Style::Hex, text),
            (other, _) => return refuse(format!("the formats are /x and /d, and not /{other}")),
        };
        let (_, level, bound) = self.bind(text, live)?;
        Ok(format!("{text} = {}", self.moment(live).text(&level, &bound, style)))
    }

    pub(super) fn print(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        say(self.value_line(rest, live)?)
    }

    pub(super) fn examine(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (format, text) = split_format(rest);
        let (digits, letters) = format.split_at(format.find(|c: char| !c.is_ascii_digit()).unwrap_or(format.len()));
        if let Some(other) = letters.chars().find(|c| !"xdusbhwg".contains(*c)) {
            return refuse(format!("`{other}` is neither a format (x, d, u, s) nor a unit (b, h, w, g)"));
        }
        let units = count(digits, 1)?.min(MAX_EXAMINED);
        let (_, level, bound) = self.bind(text, live)?;
        let start = self.moment(live).read(&level, |frame| match bound.ty.scalar {
            Some(_) => bound.number(frame).map(|number| number.bits() as u64),
            None => bound.object(frame)?.address(),
        });
        let start = start.or_else(|failure| refuse(format!("`{text}` gives no address: {failure}")))?;
        if letters.contains('s') {
            let (_, level, string) = self.bind(&format!("(char *){start:#x}"), live)?;
            return say(self.moment(live).text(&level, &string, Style::Human));
        }
        let size: u64 = letters.chars().find_map(|c| "bhwg".find(c)).map_or(4, |power| 1 << power);
        let kind = Kind::Int { bits: 8 * size as u8, signed: letters.contains('d') };
        let addresses: Vec<u64> = (0..units).map(|index| start.wrapping_add(index * size)).collect();
        let cell =
            |address: &u64| match self.moment(live).read(&level, |frame| frame.machine.load(*address, size as usize)) {
                Some(bits) if letters.contains(['d', 'u']) => format!("\t{}", Number::new(kind, bits)),
                Some(bits) => format!("\t{bits:#0width$x}", width = 2 + 2 * size as usize),
                None => "\t<unavailable>".into(),
            };
        let line = |row: &[u64]| format!("{:#x}:{}", row[0], row.iter().map(cell).collect::<String>());
        say(addresses.chunks((16 / size as usize).min(8)).map(line).collect::<Vec<_>>().join("\n"))
    }

    pub(super) fn locals(
        &self,
        level: &StackFrame<'a>,
        live: Live<'_>,
        is_wanted: fn(&Variable<'a>) -> bool,
    ) -> Vec<stop::Local> {
        let (moment, point) = (self.moment(live), level.point);
        let local = |variable: &'a Variable<'a>| stop::Local {
            key: std::ptr::from_ref(variable).addr(),
            name: variable.name.to_string(),
            value: moment.text(level, &Bound::variable(variable).without_reference(), Style::Human),
            location: variable.location().at(point.address, point.view).map(readable),
        };
        let mut all: Vec<_> =
            point.locals().filter(|variable| is_wanted(variable) && variable.is_from_source()).map(local).collect();
        all.reverse();
        all
    }

    pub(super) fn info(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (topic, names) = rest.split_once(' ').unwrap_or((rest, ""));
        let is = |name: &str| name.starts_with(topic);
        if is("breakpoints") || is("watchpoints") {
            return self.list_points();
        }
        let level = self.level(live)?;
        let lines: Vec<String> = if is("locals") || is("args") {
            let locals = self.locals(
                &level,
                live,
                if is("args") { |local| local.is_parameter } else { |local| !local.is_parameter },
            );
            locals.iter().map(|local| format!("{} = {}", local.name, local.value)).collect()
        } else if is("registers") {
            let all = "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip rflags";
            let line = |name: &str| match self
                .moment(live)
                .read(&level, |frame| register(frame, name.trim_start_matches('$')))
            {
                Ok(value) => Ok(format!("{name:<8}{:<20}{}", format!("{value:#x}"), value as i64)),
                Err(_) if names.is_empty() => Ok(format!("{name:<8}<not saved>")),
                Err(error) => Err(error),
            };
            (if names.is_empty() { all } else { names }).split_whitespace().map(line).collect::<Result<_, _>>()?
        } else {
            return refuse("`info` takes locals, args, registers or breakpoints");
        };
        say(if lines.is_empty() { "There are none.".into() } else { lines.join("\n") })
    }

    pub(super) fn backtrace(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        for (depth, level) in self.levels(live)?.take(count(rest, u64::MAX)? as usize).enumerate() {
            let parameters = self.locals(&level, live, |variable| variable.is_parameter);
            let parameters: Vec<_> =
                parameters.iter().map(|local| format!("{}={}", local.name, stop::brief(&local.value))).collect();
            let name = &level.point.scope.routine().name;
            let line = level.point.line.map(|line| format!(" at {line}")).unwrap_or_default();
            say(format!("#{depth:<3}{name} ({}){line}", parameters.join(", ")))?;
        }
        Ok(Next::Ask)
    }

    pub(super) fn list(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let here = self.level(live).ok().map(|level| level.point);
        let point = match here {
            Some(_) if rest.is_empty() => here,
            _ => self.points(if rest.is_empty() { "main" } else { rest })?.first().copied(),
        };
        let Some((point, at)) = point.and_then(|point| Some((point, point.line?))) else {
            return refuse("that has no line");
        };
        let Some(source) = self.sources.get(at.file, point.function().unit().program) else {
            return refuse(format!("{} was not found (see --source-map)", at.file.name));
        };
        let first = match self.listed_until {
            Some(next) if rest.is_empty() => next,
            _ => at.line.saturating_sub(LISTED_LINES / 2).max(1),
        };
        self.listed_until = Some(first + LISTED_LINES);
        let current = here.and_then(|point| point.line).filter(|own| own.same_file(at)).map(|own| own.line);
        let marker = |line| if current == Some(line) { "=>" } else { "  " };
        for line in first..first + LISTED_LINES {
            let Some(text) = source.line(line) else { break };
            say(format!("{} {line:<5} {text}", marker(line)))?;
        }
        Ok(Next::Ask)
    }

    pub(super) fn disassemble(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let points = if rest.is_empty() { vec![self.level(live)?.point] } else { self.points(rest)? };
        let Some(function) = points.first().map(|point| point.function()) else { return refuse("that has no code") };
        let here =
            self.level(live).ok().map(|level| level.point).filter(|point| std::ptr::eq(point.function(), function));
        say(stop::instructions(function, here.map(|point| point.address), usize::MAX).join("\n"))
    }

    pub(super) fn explain(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (_, level, bound) = self.bind(rest, live)?;
        let mut lines = vec![self.value_line(rest, live)?];
        for (variable, location) in bound.variables() {
            self.moment(live).read(&level, |frame| match frame.select(location) {
                Err(absence) => lines.push(format!("  `{}` is optimized out: {absence}", variable.name)),
                Ok(expression) => {
                    let entry = location.entries.iter().find(|entry| std::ptr::eq(&entry.expression, expression));
                    let range = match entry {
                        Some(entry) if location.is_list => format!("in {}", entry.range),
                        _ => "everywhere".into(),
                    };
                    lines.push(format!("  `{}` is {} {range}", variable.name, readable(expression)));
                    let evidence = evidence(frame, &Bound::variable(variable), &[]);
                    let callers = expression.entry_registers().filter_map(|reg| frame.describe_passing(reg));
                    let details = narration_lines(&evidence.narration).into_iter().chain(evidence.notes).chain(callers);
                    lines.extend(details.map(|line| format!("    {line}")));
                }
            });
        }
        say(lines.join("\n"))
    }

    pub(super) fn list_values(&mut self, rest: &str, live: Live<'_>) -> Result<Next, Error> {
        let (expr, level, bound) = self.bind(rest, live)?;
        let mut follower = Follower::new(expr, level.point, &bound);
        let now = self.replay.history.now;
        let mut values = VecDeque::<(u64, crate::replay::history::SpotId, crate::run::Call, String)>::new();
        let mut left_out = 0_u64;
        self.replay.history.seek(self.replay.history.first);
        loop {
            let history = &self.replay.history;
            let call = if follower.is_local { history.call() } else { Default::default() };
            if follower.read(self.moment(live)).is_some()
                && values.back().is_none_or(|(_, _, own, text)| *own != call || *text != follower.text)
            {
                values.push_back((history.now, history.spot_id(), call, follower.text.clone()));
                if values.len() > MAX_LISTED_VALUES {
                    values.pop_front();
                    left_out += 1;
                }
            }
            if history.now == now || self.interrupts.cancels.load(Ordering::Relaxed) {
                break;
            }
            self.replay.history.shift(true);
        }
        self.replay.history.seek(now);
        if self.interrupts.cancels.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        if left_out > 0 {
            say(format!("  ({} left out; `goto` an earlier step to see them)", counted(left_out, "earlier value")))?;
        }
        for (step, spot, call, text) in values {
            let line = self.replay.history.spots[spot].point.line.map(|line| line.to_string()).unwrap_or_default();
            let call = call.number.map(|number| format!("call {number}")).unwrap_or_default();
            say(format!("  step {step:<8} {call:<9} {line:<16} {rest} = {text}"))?;
        }
        Ok(Next::Ask)
    }
}
