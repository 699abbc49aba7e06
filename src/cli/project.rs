//! The options with which `diff`, `check` and `lint` take a build tree or a cargo project.

use std::path::Path;

use super::Usage;
use super::options::{RunOptions, ShareOptions};
use crate::error::Error;
use crate::jobs::merge::Job;
use crate::jobs::project::{self, Progress, Project, Request};
use crate::jobs::workers::Share;
use crate::jobs::{Named, Settings};
use crate::render;

#[derive(clap::Args)]
#[command(next_help_heading = "For a build tree or a cargo project")]
pub struct TreeOptions {
    /// The shell command that runs the tests, in the tree's folder [default: ctest or cargo test, where those apply]
    #[arg(long, value_name = "COMMAND")]
    command: Option<String>,
    #[command(flatten)]
    share: ShareOptions,
}

/// A project, with how its tests are to be examined.
pub struct Opened {
    pub project: Project,
    pub share: Share,
    pub progress: Progress<'static>,
}

impl TreeOptions {
    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    /// Whether the target is a project. Fails if it is one file, and these options were given.
    pub fn apply_to(&self, path: &Path) -> Result<bool, Error> {
        let is_project = project::is_project(path);
        if !is_project && (self.has_command() || self.share.share().shards > 1) {
            crate::files::require_file(path)?;
            return Err(Error::refused(Usage::NoFolder));
        }
        Ok(is_project)
    }

    pub fn open(
        &self,
        job: Job,
        named: &Named,
        request: Request<'_>,
        run: &RunOptions,
        settings: &Settings<'_>,
    ) -> Result<Opened, Error> {
        let progress: Progress<'static> = if run.quiet { &|_| {} } else { &render::project::show };
        let project =
            Project::open(named, Request { command: self.command.as_deref(), ..request }, settings, progress)?;
        Ok(Opened { project, share: self.share.announce(job, run.report.format == render::Format::Json)?, progress })
    }
}
