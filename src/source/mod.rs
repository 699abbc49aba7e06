//! Source files: finding them, telling whether they are the ones that were compiled, and parsing them. Nothing here
//! knows about a run.

mod c_family;
pub mod declaration;
mod macros;
mod mentions;
pub mod ownership;
mod rust;

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use elsa::FrozenMap;
use md5::{Digest, Md5};
use tree_sitter::{Node, Parser, Tree};

use crate::program::Program;
use crate::program::lines::SourceFile;
use crate::program::stops::Point;
use crate::program::unit::Language;

/// The sources of one job, each read once.
#[derive(Default)]
pub struct Sources {
    /// Prefixes of paths in the debug info, each with the folder that stands for it here.
    remappings: Vec<(PathBuf, PathBuf)>,
    by_recorded_path: FrozenMap<PathBuf, Box<Option<Source>>>,
}

pub struct Source {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    line_starts: OnceCell<Vec<usize>>,
    md5: OnceCell<u128>,
    /// There is one tree for each language.
    trees: [OnceCell<Option<Tree>>; 3],
    macros: OnceCell<macros::Macros>,
}

/// The language that a file's name suggests. A header is parsed as C++, whose comments are a superset of C's.
pub fn language_of(path: &Path) -> Option<Language> {
    match path.extension()?.to_str()? {
        "c" | "i" => Some(Language::C),
        "cpp" | "cc" | "cxx" | "c++" | "C" | "ii" | "h" | "hpp" | "hh" | "hxx" | "inl" | "inc" => Some(Language::Cpp),
        "rs" => Some(Language::Rust),
        _ => None,
    }
}

/// Why a source cannot be relied on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unusable {
    #[error("{} was not found (see --source-map)", .0.display())]
    Missing(PathBuf),
    #[error("{} differs from the file that was compiled", .0.display())]
    Changed(PathBuf),
    #[error("{} is newer than the program, whose debug info has no checksum for it", .0.display())]
    Newer(PathBuf),
}

impl Sources {
    pub fn new(remappings: Vec<(PathBuf, PathBuf)>) -> Self {
        Self { remappings, ..Self::default() }
    }

    /// The paths at which a file may be. A relative one, as `-fdebug-compilation-dir=.` leaves it, is looked for here
    /// and then beside the program.
    fn candidates(&self, file: &SourceFile, program: &Program<'_>) -> impl Iterator<Item = PathBuf> {
        let remap = |(from, to): &(PathBuf, PathBuf)| {
            Some(to.join(file.path.strip_prefix(from.strip_prefix(".").unwrap_or(from)).ok()?))
        };
        let as_recorded = [file.path.clone(), program.real_path.with_file_name("").join(&file.path)];
        self.remappings.iter().filter_map(remap).chain(as_recorded)
    }

    pub fn get(&self, file: &SourceFile, program: &Program<'_>) -> Option<&Source> {
        let known = self.by_recorded_path.get(&file.path).unwrap_or_else(|| {
            let found = self.candidates(file, program).find_map(|path| Source::read(&path).ok());
            self.by_recorded_path.insert(file.path.clone(), Box::new(found))
        });
        known.as_ref()
    }

    /// Gives the source only if it is the one that was compiled.
    pub fn verified(&self, file: &SourceFile, program: &Program<'_>) -> Result<&Source, Unusable> {
        let source = self.get(file, program).ok_or_else(|| Unusable::Missing(file.path.clone()))?;
        let modified = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
        match file.md5 {
            // GNU as writes the checksum backwards.
            Some(sum) if [u128::from_le_bytes(sum), u128::from_be_bytes(sum)].contains(&source.md5()) => Ok(source),
            Some(_) => Err(Unusable::Changed(source.path.clone())),
            None if modified(&source.path) <= modified(&program.real_path) => Ok(source),
            None => Err(Unusable::Newer(source.path.clone())),
        }
    }

    /// Whether the source that is found for a file is the one at `path`.
    pub fn leads_to(&self, file: &SourceFile, program: &Program<'_>, path: &Path) -> bool {
        file.path.file_name() == path.file_name()
            && self.get(file, program).is_some_and(|source| source.path.canonicalize().ok() == path.canonicalize().ok())
    }

    /// The text of a point's line.
    pub fn line_at(&self, point: Point<'_>) -> Option<String> {
        let at = point.line?;
        self.get(at.file, point.function().unit().program)?.line(at.line)
    }
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, crate::files::Error> {
        let mut bytes = crate::files::read(path)?;
        let md5 = OnceCell::new();
        if language_of(path) != Some(Language::Rust) && memchr::memchr(b'\r', &bytes).is_some() {
            // The checksum is that of the file as it was saved.
            md5.get_or_init(|| md5_of(&bytes));
            bytes = with_c_line_ends(bytes);
        }
        Ok(Self {
            path: path.into(),
            bytes,
            line_starts: OnceCell::new(),
            md5,
            trees: Default::default(),
            macros: OnceCell::new(),
        })
    }

    fn macros(&self) -> &macros::Macros {
        self.macros.get_or_init(|| macros::Macros::of(&self.path, &self.bytes))
    }

    pub fn md5(&self) -> u128 {
        *self.md5.get_or_init(|| md5_of(&self.bytes))
    }

    pub fn contains(&self, text: &str) -> bool {
        memchr::memmem::find(&self.bytes, text.as_bytes()).is_some()
    }

    /// What new lines are to end with.
    pub fn line_end(&self) -> &'static str {
        if self.contains("\r\n") { "\r\n" } else { "\n" }
    }

    /// The bytes of a line, counted from 1, with its ending.
    pub fn span_of_line(&self, line: u32) -> Option<Range<usize>> {
        let starts = self.line_starts.get_or_init(|| {
            let after_newlines =
                self.bytes.iter().enumerate().filter(|(_, byte)| **byte == b'\n').map(|(at, _)| at + 1);
            std::iter::once(0).chain(after_newlines).collect()
        });
        let start = *starts.get((line as usize).checked_sub(1)?)?;
        let end = starts.get(line as usize).copied().unwrap_or(self.bytes.len());
        Some(start..end)
    }

    pub fn line(&self, line: u32) -> Option<String> {
        let text = String::from_utf8_lossy(&self.bytes[self.span_of_line(line)?]);
        Some(text.trim_start_matches('\u{feff}').trim_end().into())
    }

    fn root(&self, language: Language) -> Option<Node<'_>> {
        let tree = self.trees[language as usize].get_or_init(|| {
            let grammar =
                [tree_sitter_c::LANGUAGE, tree_sitter_cpp::LANGUAGE, tree_sitter_rust::LANGUAGE][language as usize];
            let mut parser = Parser::new();
            parser.set_language(&grammar.into()).ok()?;
            parser.parse(&self.bytes, None)
        });
        tree.as_ref().map(Tree::root_node)
    }

    fn text(&self, node: Node<'_>) -> &str {
        node.utf8_text(&self.bytes).unwrap_or_default()
    }

    /// Each comment's bytes, with the line that it starts on. What only looks like one, in a string, is left out.
    pub fn comments(&self, language: Language) -> Vec<(u32, Range<usize>)> {
        let nodes = self.root(language).into_iter().flat_map(descendants);
        let comments = nodes.filter(|node| matches!(node.kind(), "comment" | "line_comment" | "block_comment"));
        comments.map(|node| (first_line(node), node.byte_range())).collect()
    }

    /// Whether the code, comments aside, uses a name.
    pub fn mentions(&self, name: &str, language: Language) -> bool {
        self.root(language)
            .into_iter()
            .flat_map(descendants)
            .any(|node| node.kind().ends_with("identifier") && self.text(node) == name)
    }
}

fn md5_of(bytes: &[u8]) -> u128 {
    u128::from_be_bytes(Md5::digest(bytes).into())
}

/// To C compilers a lone carriage return ends a line. Offsets stay those of the file.
fn with_c_line_ends(mut bytes: Vec<u8>) -> Vec<u8> {
    for at in 0..bytes.len() {
        if bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n') {
            bytes[at] = b'\n';
        }
    }
    bytes
}

fn first_line(node: Node<'_>) -> u32 {
    node.start_position().row as u32 + 1
}

fn last_line(node: Node<'_>) -> u32 {
    node.end_position().row as u32 + 1
}

/// A node and all below it, in order.
fn descendants(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let mut cursor = Some(node.walk());
    std::iter::from_fn(move || {
        let walk = cursor.as_mut()?;
        let current = walk.node();
        if !walk.goto_first_child() {
            while !walk.goto_next_sibling() {
                if !walk.goto_parent() {
                    cursor = None;
                    break;
                }
            }
        }
        Some(current)
    })
}

fn ancestors(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    std::iter::successors(node.parent(), Node::parent)
}

fn is_field(child: Node<'_>, parent: Node<'_>, field: &str) -> bool {
    parent.children_by_field_name(field, &mut parent.walk()).any(|found| found == child)
}

fn encloses(outer: Node<'_>, inner: Node<'_>) -> bool {
    outer.start_byte() <= inner.start_byte() && inner.end_byte() <= outer.end_byte()
}
