//! Telling from their debug info whether two builds can be compared at all.

use std::ffi::OsString;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Error;
use super::identity::{Key, routine_key};
use crate::program::Program;
use crate::program::function::{Function, Scope};

/// What a build says about its own sources.
#[derive(Default)]
pub struct Outline {
    /// By file name, since the two may have been built in different folders.
    checksums: FxHashMap<OsString, Vec<[u8; 16]>>,
    /// By routine, and by routine and variable: the lines that declare one of that name.
    declarations: FxHashMap<(String, String), Vec<u32>>,
    main_files: Vec<OsString>,
    pub routines: FxHashSet<Key>,
    pub has_gcc: bool,
}

impl Outline {
    pub fn of<'a>(program: &'a Program<'a>) -> Self {
        let mut outline = Self::default();
        let name_of = |path: &std::path::Path| path.file_name().unwrap_or_default().to_owned();
        for unit in program.units().iter().filter(|unit| !unit.own_functions().is_empty()) {
            outline.main_files.extend(unit.main_file().map(|file| name_of(&file.path)));
            outline.has_gcc |= unit.producer.is_gcc();
            for file in unit.lines().files() {
                // GNU as writes a checksum backwards.
                let sums = file.md5.into_iter().flat_map(|sum| [sum, u128::from_le_bytes(sum).to_be_bytes()]);
                outline.checksums.entry(name_of(&file.path)).or_default().extend(sums);
            }
            for scope in unit.functions().iter().flat_map(Function::scopes) {
                let routine = scope.routine();
                if scope.is_routine() {
                    outline.routines.insert(routine_key(routine));
                }
                let variables = scope
                    .variables()
                    .iter()
                    .filter(|it| !it.is_artificial)
                    .map(|it| (it.name.to_string(), it.declared_at));
                for (name, declared) in
                    variables.chain(Scope::is_routine(scope).then(|| (String::new(), routine.declared_at)))
                {
                    let Some(at) = declared.filter(|at| at.file.is_of_project(unit)) else { continue };
                    let owner = format!("{} in {}", routine.name, name_of(&at.file.path).display());
                    let lines = outline.declarations.entry((owner, name)).or_default();
                    if !lines.contains(&at.line) {
                        lines.push(at.line);
                    }
                }
            }
        }
        outline
    }

    /// Why the target is not a build of the reference's program, if it is not.
    pub fn difference(&self, target: &Self) -> Option<String> {
        fn is_apart<T: PartialEq>(own: &[T], other: &[T]) -> bool {
            !own.is_empty() && !other.is_empty() && !own.iter().any(|one| other.contains(one))
        }
        let changed = target
            .checksums
            .iter()
            .filter(|(name, sums)| self.checksums.get(*name).is_some_and(|own| is_apart(own, sums)));
        let shared =
            || target.declarations.iter().filter_map(|(key, lines)| Some((key, self.declarations.get(key)?, lines)));
        // Overloads and shadowed names can each be missing from one build, so one such name proves nothing.
        let moved: Vec<_> = shared().filter(|(_, own, lines)| is_apart(own, lines)).map(|(key, ..)| key).collect();
        if let Some(name) = changed.map(|(name, _)| name).min() {
            Some(format!("they were built from different versions of {}", name.display()))
        } else if shared().next().is_none() && is_apart(&self.main_files, &target.main_files) {
            Some("they have no source file in common".into())
        } else {
            if 10 * moved.len() <= shared().count() {
                return None;
            }
            let (owner, name) = moved.iter().min()?;
            Some(format!(
                "they declare {}{owner} on different lines",
                if name.is_empty() { String::new() } else { format!("`{name}` of ") }
            ))
        }
    }
}

pub fn require_unoptimized<'a>(program: &'a Program<'a>) -> Result<(), Error> {
    let units = || program.units().iter().filter(|unit| !unit.own_functions().is_empty());
    if units().next().is_some() && units().all(|unit| unit.is_optimized()) {
        return Err(Error::OptimizedReference(program.path.clone()));
    }
    Ok(())
}

/// Whether a build may fuse or reorder floating-point operations anywhere.
pub fn rounds_loosely<'a>(program: &'a Program<'a>, build_command: &[String]) -> bool {
    crate::program::producer::allows_loose_rounding(build_command)
        // clang records no options, and links this in for -ffast-math.
        || program.elf.mentions_symbol("set_fast_math")
        || program.gather(program.units(), |unit| unit.own_functions().iter().map(Function::rounds_loosely)).contains(&true)
}
