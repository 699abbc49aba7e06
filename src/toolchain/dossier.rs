//! Gathering all that a compiler's bug report needs.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use super::debuggers::{self, Opinion};
use super::{Target, flags};
use crate::finding::{Culprit, Finding};
use crate::program::Loader;

pub struct Dossier {
    pub finding: Finding,
    /// The file's name and text.
    pub source: Option<(String, String)>,
    /// In order, to reproduce it.
    pub commands: Vec<String>,
    pub compiler_version: String,
    /// Or why no pass is named.
    pub culprit: Result<Culprit, String>,
    pub opinions: Vec<Opinion>,
}

/// How a finding came about.
pub struct Occasion<'o> {
    /// As the user named it.
    pub path: &'o Path,
    pub target: &'o Target,
    /// dwcheck's own arguments after the target, but for `--cc`.
    pub check: Vec<String>,
    pub arguments: &'o [OsString],
    pub interrupt: Option<&'o AtomicBool>,
}

impl Dossier {
    pub fn gather(occasion: &Occasion<'_>, finding: &Finding, culprit: Result<Culprit, String>) -> Self {
        let (target, is_built) = (occasion.target, !occasion.target.command.is_empty());
        let path = if is_built { Some(occasion.path) } else { finding.place.file.as_deref().map(Path::new) };
        let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let source = path.and_then(|path| {
            Some((name_of(path), String::from_utf8_lossy(&crate::files::read(path).ok()?).into_owned()))
        });
        let (name, compiler) = (
            if is_built { name_of(occasion.path) } else { occasion.path.display().to_string() },
            flags::join(target.command.iter().map(String::as_str)),
        );
        let arguments: Vec<String> =
            occasion.arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
        let mut check: Vec<&str> =
            ["dwcheck", &name].into_iter().chain(occasion.check.iter().map(String::as_str)).collect();
        check.extend(is_built.then_some(["--cc", &compiler]).into_iter().flatten());
        check.extend((!arguments.is_empty()).then_some("--").into_iter().chain(arguments.iter().map(String::as_str)));
        let build = target.build_line(&name);
        let producer = || {
            let loader = Loader::default();
            Some(loader.open(&target.program).ok()?.function_at(finding.place.pc?)?.unit().producer.text.to_string())
        };
        Self {
            finding: finding.clone(),
            source,
            commands: build.into_iter().chain([flags::join(check)]).collect(),
            compiler_version: target
                .command
                .first()
                .and_then(|program| flags::version_of(program))
                .or_else(producer)
                .unwrap_or_default(),
            culprit,
            opinions: debuggers::ask(&target.program, occasion.arguments, finding, occasion.interrupt),
        }
    }
}
