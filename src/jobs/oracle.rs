//! What says whether a build's values are right. Whatever judges several builds, or one in several ways, goes through
//! an [`Oracle`].

use super::var::Selection;
use super::{Workspace, check, var};
use crate::compiler::Target;
use crate::diff::Reference;
use crate::error::Error;
use crate::program::{Loader, Program};
use crate::query::Region;
use crate::report::Report;

pub enum Oracle<'o, 'a> {
    /// The user has said what some expressions must be.
    Given(&'o Selection),
    /// The source has expectations and initializers.
    Source,
    Reference(Box<Reference<'o, 'a>>),
}

impl Oracle<'_, '_> {
    pub fn judge<'t>(
        &mut self,
        workspace: &Workspace<'_>,
        program: &'t Program<'t>,
        region: &Region,
    ) -> Result<Report, Error> {
        match self {
            Self::Given(selection) => var::judge(workspace, program, selection),
            Self::Source => Ok(check::judge(workspace, program, region, check::Options::default())?.0),
            Self::Reference(reference) => Ok(reference.judge(program, workspace.inputs(region))?.report),
        }
    }

    pub fn judge_build(&mut self, workspace: &Workspace<'_>, build: &Target, region: &Region) -> Result<Report, Error> {
        self.judge(workspace, Loader::default().open(&build.program)?, region)
    }

    /// The command of dwcheck, with its arguments, that judges in this way.
    pub fn command(&self) -> Vec<String> {
        match self {
            Self::Given(selection) => {
                let subjects = selection.request.subjects.values().map(|subject| subject.text.clone());
                let expected = selection.given_texts.iter().map(|text| format!("--expect={text}"));
                std::iter::once("var".into()).chain(subjects).chain(expected).collect()
            }
            Self::Source => vec!["check".into()],
            Self::Reference(_) => vec!["diff".into()],
        }
    }
}
