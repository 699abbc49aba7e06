//! Before the run: finding the expectations in the sources, where each stops, and the mistakes in their names.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Check, Checker};
use crate::analysis::watchlist::{Subject, Watchlist, bind_outwards, code_key, somewhere_in, unknown_name};
use crate::error::Error;
use crate::eval::modules::Modules;
use crate::expect::read::from_comments;
use crate::expect::selector::Compiler;
use crate::expect::{Anchor, Expectation, Form};
use crate::expr::Expr;
use crate::expr::bind::{BindError, Binder};
use crate::finding::Place;
use crate::program::Program;
use crate::program::function::Scope;
use crate::program::lines::SourceFile;
use crate::program::stops::Point;
use crate::program::unit::{Language, Unit};
use crate::run::Interest;
use crate::source::{is_foreign, language_of};
use crate::syntax::{SyntaxError, is_word_char, without_whitespace};

/// An error with a caret under the first use of `word` in an expectation, or under all of it.
pub(super) fn mistake(expectation: &Expectation, word: Option<&str>, message: String) -> Error {
    let text = &expectation.text;
    let is_whole = |(at, word): &(usize, &str)| {
        !text[..*at].ends_with(is_word_char) && !text[at + word.len()..].starts_with(is_word_char)
    };
    let span = word
        .and_then(|word| text.match_indices(word).find(is_whole))
        .map_or(0..text.len(), |(at, word)| at..at + word.len());
    let origin = expectation.origin.as_ref().map(|origin| format!("{}:{}: ", origin.file.display(), origin.line));
    Error::Request(format!("{}{}", origin.unwrap_or_default(), SyntaxError { message, text: text.clone(), span }))
}

impl<'a> Checker<'_, 'a> {
    /// Takes in a module for `var`, after the watchlist has.
    pub fn watch_subjects(
        &mut self,
        program: &'a Program<'a>,
        watchlist: &Watchlist<'_, 'a>,
        modules: &Modules<'a>,
        interest: &mut Interest<'a>,
    ) -> Result<(), Error> {
        let is_here = |point: &&Point<'a>| std::ptr::eq(point.function().unit().program, program);
        let homes =
            |subject: usize| watchlist.homes[subject].iter().flatten().filter(is_here).copied().collect::<Vec<_>>();
        let given: Vec<(usize, usize)> =
            self.checks.iter().enumerate().filter_map(|(check, found)| Some((check, found.subject?))).collect();
        for &(check, subject) in &given {
            self.place(check, &homes(subject), modules, interest);
        }
        let Some(request) = self.request.filter(|_| given.is_empty()) else { return Ok(()) };
        let places = watchlist.homes.iter().flatten().flatten().chain(&watchlist.places).filter(is_here);
        let near = places.flat_map(|point| {
            [point.line, point.scope.routine().declared_at].map(|line| Some((line?.file, point.function().unit())))
        });
        let mut files: Vec<_> = near.flatten().collect();
        if files.is_empty()
            && request.subjects.is_empty()
            && request.region.function.is_none()
            && request.region.line.is_none()
        {
            files = all_files(program);
        }

        let is_wanted = |expectation: &Expectation| {
            request.subjects.is_empty()
                || request
                    .subjects
                    .iter()
                    .any(|subject| without_whitespace(&subject.text) == without_whitespace(&expectation.subject.text))
        };
        self.read_comments(files, is_wanted)?;
        self.anchor(program, modules, interest);
        Ok(())
    }

    /// Adds the expectations in the comments of those files that have not been read yet.
    pub(super) fn read_comments(
        &mut self,
        files: Vec<(&'a SourceFile, &'a Unit<'a>)>,
        is_wanted: impl Fn(&Expectation) -> bool,
    ) -> Result<(), Error> {
        let sources = self.settings.sources;
        for (file, unit) in files {
            if is_foreign(&file.path) || !self.files_read.insert(file.path.clone()) {
                continue;
            }
            let Some(source) = sources.get(file, unit.program) else { continue };
            let language = language_of(&file.path).filter(|_| unit.language != Language::C).unwrap_or(unit.language);
            let found: Vec<Expectation> =
                from_comments(source, language, &file.path)?.into_iter().filter(&is_wanted).collect();
            if let (Err(reason), false) = (sources.verified(file, unit.program), found.is_empty()) {
                self.note_unusable(file, &reason);
            }
            self.add(found);
        }
        Ok(())
    }

    pub(super) fn add(&mut self, expectations: Vec<Expectation>) {
        let is_at_line = |expectation: &Expectation| match (&self.region.line, &expectation.anchor) {
            (Some((wanted, number)), Anchor::Line { file, line }) => {
                number == line && file.file_name() == wanted.file_name()
            }
            _ => true,
        };
        self.checks
            .extend(expectations.into_iter().filter(is_at_line).map(|expectation| Check::new(expectation, None, true)));
    }

    /// Finds where the expectations that name a line stop in a module.
    pub(super) fn anchor(&mut self, program: &'a Program<'a>, modules: &Modules<'a>, interest: &mut Interest<'a>) {
        for check in 0..self.checks.len() {
            let Anchor::Function(name) = &self.checks[check].expectation.anchor else { continue };
            let points: Vec<_> = program.routines_named(name).into_iter().filter_map(Scope::first_statement).collect();
            self.anchor_at(check, points, modules, interest);
        }
        let mut by_file: BTreeMap<PathBuf, Vec<(usize, u32)>> = BTreeMap::new();
        for (number, check) in self.checks.iter().enumerate() {
            if let Anchor::Line { file, line } = &check.expectation.anchor {
                by_file.entry(file.clone()).or_default().push((number, *line));
            }
        }
        for (file, checks) in by_file {
            let statements = program.statements_of(&file);
            for (check, line) in checks {
                let moved = statements.first_line_from(line).filter(|_| self.checks[check].expectation.is_gdbs);
                let mut points = statements.breakpoints(moved.unwrap_or(line));
                let has_code = !points.is_empty();
                points.retain(|point| self.region.has_routine(point.scope));
                let is_outside_region = points.is_empty() && (has_code || self.region.function.is_some());
                self.checks[check].is_left_out |= is_outside_region;
                if let Some(unit) = statements.unit().filter(|_| !has_code) {
                    self.applies_to(check, unit);
                }
                self.anchor_at(check, points, modules, interest);
            }
        }
    }

    fn anchor_at(
        &mut self,
        check: usize,
        mut points: Vec<Point<'a>>,
        modules: &Modules<'a>,
        interest: &mut Interest<'a>,
    ) {
        if self.checks[check].expectation.is_gdbs {
            points
                .iter_mut()
                .for_each(|point| *point = Point { line: point.line, ..point.function().point_at(point.address) });
        }
        for point in self.place(check, &points, modules, interest) {
            interest.instruction(point.function(), point.address);
            self.anchored.entry(code_key(point.function(), point.address)).or_default().push((check, point));
            self.initializers.exempt(self.anchored_subject(check, point, modules).bound.as_ref());
        }
    }

    /// Notes what a unit's compiler means for a check, and tells whether the check is for that compiler.
    pub(super) fn applies_to(&mut self, check: usize, unit: &'a Unit<'a>) -> bool {
        let check = &mut self.checks[check];
        let (only, xfail) = (&check.expectation.only, &check.expectation.xfail);
        if only.is_none() && xfail.is_none() {
            return true;
        }
        let compiler = Compiler::of(unit, self.settings.build_command);
        let applies = only.as_ref().is_none_or(|selector| selector.matches(&compiler));
        check.is_expected_to_fail |= applies && xfail.as_ref().is_some_and(|selector| selector.matches(&compiler));
        check.is_left_out |= !applies;
        applies
    }

    /// Prepares a check for some places, and gives those that it applies to.
    fn place(
        &mut self,
        check: usize,
        points: &[Point<'a>],
        modules: &Modules<'a>,
        interest: &mut Interest<'a>,
    ) -> Vec<Point<'a>> {
        let points: Vec<Point<'a>> =
            points.iter().copied().filter(|point| self.applies_to(check, point.function().unit())).collect();
        let Some(&first) = points.first() else { return points };
        let found = &mut self.checks[check];
        found.has_code = true;
        found.place.get_or_insert_with(|| Place {
            pc: first.line.map(|_| first.address),
            ..self.settings.sources.place(first)
        });
        if found.expectation.has_recurrence() {
            points.iter().for_each(|point| self.iterations.watch(point.function(), interest));
        }
        if let Form::Llvm(value) = &found.expectation.form {
            interest.on_entry(value.expression().entry_registers().collect::<Vec<_>>());
        }
        let objection = self.first_mistake(&self.checks[check].expectation, &points, modules);
        let known = self
            .objections
            .entry(check)
            .or_insert_with(|| objection.as_ref().map(|error| Error::Request(error.to_string())));
        known.take_if(|_| objection.is_none());
        points
    }

    /// A name is a mistake if it means nothing anywhere in the routines of `points`, unless the source has it: the
    /// compiler may have dropped it, which is for the run to report.
    fn first_mistake(&self, expectation: &Expectation, points: &[Point<'a>], modules: &Modules<'a>) -> Option<Error> {
        (!expectation.is_gdbs).then_some(())?;
        let routines = || points.iter().flat_map(|point| point.frames()).map(|frame| frame.scope.routine_scope());
        let scopes =
            || points.iter().copied().chain(routines().flat_map(|routine| routine.inwards()).map(somewhere_in));
        let is_aggregate = bind_outwards(&expectation.subject, points[0].frames(), modules)
            .is_ok_and(|(_, bound)| bound.ty.scalar.is_none());
        // An aggregate's value, such as `None`, may only look like a name.
        let operands = expectation.operands().into_iter().filter(|_| !is_aggregate);
        let names = std::iter::once(&expectation.subject).chain(operands).flat_map(Expr::names);
        let is_known = |name: &&str| {
            let is_bound = |point| {
                Expr::parse(name).is_ok_and(|expr| {
                    !matches!(Binder::new(point, modules).expr(&expr), Err(BindError::UnknownName(_)))
                })
            };
            scopes().any(is_bound)
                || Binder::new(points[0], modules).is_type(name)
                || (expectation.origin.is_some() && self.source_mentions(points[0], name))
        };
        let name = names.into_iter().find(|name| !is_known(name))?;
        Some(mistake(expectation, Some(name), unknown_name(name, points, &[])))
    }

    fn source_mentions(&self, point: Point<'a>, name: &str) -> bool {
        let source = point.line.and_then(|line| self.settings.sources.get(line.file, point.function().unit().program));
        source.is_some_and(|source| source.mentions(name, point.scope.routine().language))
    }

    /// Objects to the first mistake that no module has put right.
    pub fn verify(&mut self) -> Result<(), Error> {
        let first =
            self.objections.iter_mut().filter(|(_, objection)| objection.is_some()).min_by_key(|(check, _)| **check);
        first.and_then(|(_, objection)| objection.take()).map_or(Ok(()), Err)
    }

    pub(super) fn anchored_subject(&self, check: usize, point: Point<'a>, modules: &Modules<'a>) -> Subject<'a> {
        let expr = &self.checks[check].expectation.subject;
        let (point, bound) =
            bind_outwards(expr, point.frames(), modules).map_or((point, None), |(frame, bound)| (frame, Some(bound)));
        Subject { index: None, name: expr.text.clone(), point, bound, replacement: None }
    }
}

pub(super) fn all_files<'a>(program: &'a Program<'a>) -> Vec<(&'a SourceFile, &'a Unit<'a>)> {
    program.gather(program.units(), |&unit| {
        unit.lines().files().filter(|file| !is_foreign(&file.path)).map(move |file| (file, unit))
    })
}
