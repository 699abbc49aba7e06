//! `--reduce`, which `diff`, `explore` and `bisect` share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::options::seconds;
use crate::compiler::llvm::Llvm;
use crate::error::Error;
use crate::files::{FileKind, OutputFile};
use crate::ir;
use crate::jobs::reduce::{Judging, Reduced, Reducer};
use crate::jobs::{Named, Settings};
use crate::render::terminal::remark;
use crate::report::{Culprit, Finding, Report, Shortfall};

const MARK: &str = "dwcheck";
const FILE_KIND: FileKind = FileKind {
    name: "a case that dwcheck has reduced",
    recognizes: |text| text.lines().take(2).any(|line| line.contains(MARK)),
};

#[derive(clap::Args)]
pub struct ReduceOptions {
    /// Write a smallest case for the first finding. A name that ends in .ll gets a lit test
    #[arg(long, value_name = "FILE")]
    reduce: Option<PathBuf>,
    /// Stop reducing after this long, and keep the smallest case so far
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "300", requires = "reduce")]
    reduce_time: Duration,
}

/// The file that `--reduce` names.
pub struct ReducedFile<'r> {
    file: OutputFile,
    pub reducer: Reducer<'r>,
}

impl ReduceOptions {
    pub fn is_given(&self) -> bool {
        self.reduce.is_some()
    }

    pub fn open<'r>(&self, settings: &Settings<'r>) -> Result<Option<ReducedFile<'r>>, Error> {
        let Some(path) = &self.reduce else { return Ok(None) };
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        let reducer = Reducer { time: self.reduce_time, jobs, limits: settings.limits() };
        Ok(Some(ReducedFile { file: OutputFile::new(path, FILE_KIND)?, reducer }))
    }
}

impl ReducedFile<'_> {
    /// Whether it is to be a lit test, for which the pass must be named first.
    pub fn is_lit_test(&self) -> bool {
        ir::is_ir(&self.file.path)
    }

    /// A case that cannot be reduced leaves the job incomplete.
    pub fn write(&self, reduced: Reduced, report: &mut Report) -> Result<(), Error> {
        match reduced {
            Ok(text) => {
                self.file.write(&text)?;
                remark(&format!("{} has the case, in {} lines", self.file.path.display(), text.lines().count()));
            }
            Err(reason) => report.shortfalls.push(Shortfall::other(reason)),
        }
        Ok(())
    }

    /// Reduces a source for a finding. `built` is the source that the culprit's commands build.
    pub fn of_source(
        &self,
        (named, built): (&Named, &Path),
        judging: Judging<'_>,
        finding: &Finding,
        culprit: Option<&Culprit>,
    ) -> Result<Reduced, Error> {
        let compiler = named.compiler_or_default()?;
        if self.is_lit_test() {
            return self.reducer.source_to_ir(&Llvm::find(None, Some(&compiler))?, built, finding, culprit);
        }
        let reduced = self.reducer.source(&named.path, &compiler, judging, finding)?;
        Ok(reduced
            .map(|text| format!("// Reduced by {MARK}, for `{}`.\n{text}", compiler.to_string().replace('\n', " "))))
    }
}
