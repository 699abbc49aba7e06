//! The lines of source that a chart shows.

use std::collections::BTreeSet;
use std::path::Path;

use rustc_hash::FxHashMap;

use crate::program::function::Function;
use crate::program::lines::SourceFile;
use crate::program::stops::Point;
use crate::report::chart::Excerpt;
use crate::report::{Finding, Place};
use crate::source::{Source, Sources};

/// This many lines are shown on each side of one that has code, and of one that has a finding.
const AROUND_CODE: u32 = 2;
const AROUND_FINDING: u32 = 6;

struct Shown<'s> {
    file: &'s SourceFile,
    source: Option<&'s Source>,
    lines: BTreeSet<u32>,
}

/// These are of a function's own file, and of those inlined into it that have findings.
pub struct Excerpts<'s> {
    files: Vec<Shown<'s>>,
}

fn around(line: u32, distance: u32) -> std::ops::RangeInclusive<u32> {
    line.saturating_sub(distance)..=line.saturating_add(distance)
}

fn texts(source: &Source, lines: impl IntoIterator<Item = u32>) -> Vec<(u32, String)> {
    lines.into_iter().filter_map(|line| Some((line, source.line(line)?))).collect()
}

impl Shown<'_> {
    fn path(&self) -> String {
        self.source.map_or(self.file.name.clone(), |source| source.path.display().to_string())
    }
}

impl<'s> Excerpts<'s> {
    pub fn new<'a: 's>(function: &'a Function<'a>, sources: &'s Sources, findings: &[&Finding]) -> Self {
        let own = function.root().routine().declared_at.or(function.line_at(function.entry));
        let at_findings = findings.iter().filter_map(|finding| function.line_at(finding.place.pc?));
        let inlined = function.scopes().filter_map(|scope| scope.routine().declared_at);
        let mut files: Vec<Shown<'s>> = Vec::new();
        for at in own.into_iter().chain(at_findings).chain(inlined) {
            if files.iter().any(|known| known.file.name == at.file.name) {
                continue;
            }
            let source = sources.get(at.file, function.unit().program);
            let mut shown = Shown { file: at.file, source, lines: BTreeSet::new() };
            let names = [Some(shown.path()), Some(at.file.name.clone())];
            let places = findings.iter().map(|finding| &finding.place).filter(|place| names.contains(&place.file));
            shown.lines.extend(places.filter_map(|place| place.line).flat_map(|line| around(line, AROUND_FINDING)));
            if files.is_empty() || !shown.lines.is_empty() {
                shown.lines.extend(around(at.line, AROUND_CODE));
                files.push(shown);
            }
        }
        Self { files }
    }

    /// Shows the line of each of a point's frames, and gives the innermost of those with the index of its excerpt.
    pub fn show(&mut self, point: Point<'_>) -> Option<(usize, u32)> {
        let mut innermost = None;
        for at in point.frames().filter_map(|frame| frame.line).take_while(|at| at.line != 0) {
            if let Some(index) = self.files.iter().position(|shown| shown.file.name == at.file.name) {
                self.files[index].lines.extend(around(at.line, AROUND_CODE));
                innermost = innermost.or(Some((index, at.line)));
            }
        }
        innermost
    }

    pub fn finish(self) -> Vec<Excerpt> {
        let excerpt = |shown: Shown<'_>| Excerpt {
            name: shown.file.name.clone(),
            path: shown.path(),
            lines: shown.source.map_or_default(|source| texts(source, shown.lines)),
        };
        self.files.into_iter().map(excerpt).collect()
    }
}

/// The source around findings whose functions are not drawn.
#[derive(Default)]
pub struct LooseLines {
    sources: FxHashMap<String, Option<Source>>,
}

impl LooseLines {
    pub fn around(&mut self, place: &Place) -> Option<Excerpt> {
        let (path, line) = (place.file.as_ref()?, place.line?);
        let source = self.sources.entry(path.clone()).or_insert_with(|| Source::read(Path::new(path)).ok()).as_ref()?;
        Some(Excerpt { name: path.clone(), path: path.clone(), lines: texts(source, around(line, AROUND_FINDING)) })
    }
}
