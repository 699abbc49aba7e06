//! Commands from a terminal, with editing, history and completion, or from a pipe or a file, with no prompt.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::io::{self, BufRead, IsTerminal};
use std::path::Path;

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::MemHistory;
use rustyline::{CompletionType, Config, Context, Editor};

use super::commands::{COMMANDS, repeats};
use crate::error::Error;
use crate::files;
use crate::program::Program;
use crate::syntax::is_word_char;

const MAX_DEPTH: usize = 16;

pub struct Input<'a> {
    editor: Option<Editor<Names<'a>, MemHistory>>,
    last: String,
    /// These lines come first, and each has the depth of the files that it is in.
    waiting: VecDeque<(String, usize)>,
    depth: usize,
}

struct Names<'a> {
    program: &'a Program<'a>,
    all: OnceCell<Vec<&'a str>>,
}

impl Completer for Names<'_> {
    type Candidate = String;

    fn complete(&self, line: &str, end: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let is_command = !line[..end].contains(' ');
        let start = if is_command { 0 } else { line[..end].trim_end_matches(|c| is_word_char(c) || c == ':').len() };
        let names = || {
            let functions = self.program.functions().into_iter().flat_map(|function| function.scopes());
            let routines = functions.filter(|scope| scope.is_routine()).map(|scope| &*scope.routine().name);
            let all: std::collections::BTreeSet<_> = routines.chain(self.program.variable_names()).collect();
            all.into_iter().filter(|name| !name.contains(char::is_control)).collect()
        };
        let commands: Vec<&str> = COMMANDS.iter().map(|command| command.name).collect();
        let known = if is_command { &commands } else { self.all.get_or_init(names) };
        Ok((
            start,
            known.iter().filter(|name| name.starts_with(&line[start..end])).map(|name| name.to_string()).collect(),
        ))
    }
}

impl rustyline::hint::Hinter for Names<'_> {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Names<'_> {}
impl rustyline::validate::Validator for Names<'_> {}
impl rustyline::Helper for Names<'_> {}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::refused(super::Refusal(format!("cannot read a command: {error}")))
}

impl<'a> Input<'a> {
    pub fn open(program: &'a Program<'a>) -> Result<Self, Error> {
        let config = Config::builder().auto_add_history(true).completion_type(CompletionType::List).build();
        let editor = io::stdin().is_terminal().then(|| Editor::with_history(config, MemHistory::new()));
        let mut editor = editor.transpose().map_err(unreadable)?;
        if let Some(editor) = &mut editor {
            editor.set_helper(Some(Names { program, all: OnceCell::new() }));
        }
        Ok(Self { editor, last: String::new(), waiting: VecDeque::new(), depth: 0 })
    }

    /// Makes a line the next.
    pub fn insert(&mut self, line: String) {
        self.waiting.push_front((line, self.depth));
    }

    /// Makes a file's lines the next.
    pub fn insert_file(&mut self, path: &Path) -> Result<(), Error> {
        if self.depth >= MAX_DEPTH {
            self.waiting.retain(|(_, depth)| *depth == 0);
            return super::refuse(format!("files of commands are nested more than {MAX_DEPTH} deep"));
        }
        for line in files::text_of(path, &files::read(path)?)?.lines().rev() {
            self.waiting.push_front((line.into(), self.depth + 1));
        }
        Ok(())
    }

    pub fn is_terminal(&self) -> bool {
        self.editor.is_some()
    }

    /// Gives `None` at the end of the input. On a terminal, an empty line repeats a command that moves or lists.
    pub fn line(&mut self) -> Result<Option<String>, Error> {
        self.depth = 0;
        if let Some((line, depth)) = self.waiting.pop_front() {
            self.depth = depth;
            return Ok(Some(line));
        }
        let Some(editor) = &mut self.editor else {
            let line = io::stdin().lock().split(b'\n').next().transpose().map_err(unreadable)?;
            return Ok(line.map(|bytes| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()));
        };
        match editor.readline("(dwcheck) ") {
            Ok(line) if line.trim().is_empty() => self.last = repeats(&self.last).into(),
            Ok(line) => self.last = line,
            Err(ReadlineError::Interrupted) => self.last.clear(),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(unreadable(error)),
        }
        Ok(Some(self.last.clone()))
    }
}
