//! Gathering all that a compiler's bug report needs.

use std::path::Path;

use super::Workspace;
use super::bisect::NoCulprit;
use super::debuggers::{self, Opinion};
use crate::compiler::{Target, tool};
use crate::error::Error;
use crate::files;
use crate::program::Loader;
use crate::query::Region;
use crate::report::{Culprit, Finding};

pub struct Dossier {
    pub finding: Finding,
    /// The one that is built comes first, and then that in which the fault lies, if it is another.
    pub sources: Vec<SourceText>,
    /// These reproduce the finding when they are run in order.
    pub commands: Vec<String>,
    pub compiler_version: String,
    pub culprit: Result<Culprit, NoCulprit>,
    pub opinions: Vec<Opinion>,
}

pub struct SourceText {
    pub name: String,
    pub text: String,
}

impl SourceText {
    pub(super) fn read(path: &Path) -> Result<Self, files::Error> {
        Ok(Self { name: file_name(path), text: String::from_utf8_lossy_owned(files::read(path)?) })
    }
}

/// How a finding came about.
pub(super) struct Reproduction<'r> {
    pub workspace: &'r Workspace<'r>,
    /// The command of dwcheck with its own arguments, without the target and the options that all commands have.
    pub command: Vec<String>,
    pub region: &'r Region,
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Reproduction<'_> {
    fn commands(&self) -> Vec<String> {
        let Workspace { target, settings, .. } = self.workspace;
        let name =
            if target.compiler().is_some() { file_name(&target.path) } else { target.path.display().to_string() };
        let mut words = vec!["dwcheck".to_owned(), name.clone()];
        words.extend(self.command.iter().cloned().chain(self.region.options()));
        if let Some(compiler) = target.compiler() {
            words.extend(["--cc".into(), compiler.to_string()]);
        }
        if !settings.arguments.is_empty() {
            words.push("--".into());
            words.extend(settings.arguments.iter().map(|argument| argument.to_string_lossy().into_owned()));
        }
        target.build_line(&name).into_iter().chain([tool::join(words)]).collect()
    }
}

impl Dossier {
    pub(super) fn gather(
        reproduction: &Reproduction<'_>,
        finding: Finding,
        culprit: Result<Culprit, NoCulprit>,
    ) -> Result<Self, Error> {
        let Workspace { target, settings, .. } = reproduction.workspace;
        let version = target.compiler().map(|compiler| compiler.version(settings.limits())).transpose()?.flatten();
        let built = target.compiler().map(|_| &*target.path);
        let mut paths: Vec<&Path> = built.into_iter().chain(finding.place.file.as_deref().map(Path::new)).collect();
        paths.dedup_by_key(|path| path.file_name());
        let opinions = debuggers::ask(&target.program, settings.arguments, &finding, settings.limits());
        settings.require_going()?;
        Ok(Self {
            sources: paths.into_iter().filter_map(|path| SourceText::read(path).ok()).collect(),
            commands: reproduction.commands(),
            compiler_version: version.or_else(|| producer_at(target, &finding)).unwrap_or_default(),
            culprit,
            opinions,
            finding,
        })
    }
}

fn producer_at(target: &Target, finding: &Finding) -> Option<String> {
    let loader = Loader::default();
    Some(loader.open(&target.program).ok()?.function_at(finding.place.pc?)?.unit().producer_text().into())
}
