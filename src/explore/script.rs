//! The files that pass between dwcheck and the runtime of `compiler/harness`: a script of calls, and their results.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::Error;
use super::callable::{Callable, Input};
use crate::compiler::harness::{COMPARISONS, Objects, Role};
use crate::compiler::tool;
use crate::files;
use crate::limits::Limits;
use crate::report::Dropped;

/// A call is dropped once it has run this many blocks. `main` may run more.
const MAX_STEPS: u64 = 20_000;
const MAX_STEPS_OF_MAIN: u64 = 2_000_000;
/// The results start with a byte for each block that any call has run, and with the number of the next call.
const SEEN_SIZE: u64 = 1 << 16;
const RESULT_WORDS: usize = 6 + 2 * COMPARISONS;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Call {
    /// The index of its callable.
    pub function: usize,
    pub input: Input,
}

/// What a call has done. All but its digest is known only of the sanitized build.
#[derive(Clone)]
pub struct Trace {
    pub steps: u64,
    /// How many different blocks it has run, and how many of those no call has run before.
    pub blocks: u64,
    pub new_blocks: u64,
    /// This is the same for calls that run the same blocks.
    pub path: u64,
    pub digest: u64,
    pub comparisons: [[u64; 2]; COMPARISONS],
}

pub struct Player<'p> {
    pub objects: &'p Objects,
    /// The builds that must give the same results as the sanitized one.
    pub compared: &'p [Role],
    pub callables: &'p [Callable],
    /// What `main` is passed.
    pub arguments: &'p [OsString],
    pub limits: Limits<'p>,
}

fn decode(words: &[u64]) -> Result<Trace, Dropped> {
    const FATES: [Dropped; 6] = [
        Dropped::Undefined,
        Dropped::OutOfBounds,
        Dropped::Crashes,
        Dropped::EndsProgram,
        Dropped::TooLong,
        Dropped::ReachesOutside,
    ];
    let &[0, steps, blocks, new_blocks, path, digest, ref compared @ ..] = words else {
        return Err(FATES.get(words[0] as usize - 1).copied().unwrap_or(Dropped::Crashes));
    };
    let comparisons = std::array::from_fn(|index| [compared[2 * index], compared[2 * index + 1]]);
    Ok(Trace { steps, blocks, new_blocks, path, digest, comparisons })
}

impl Player<'_> {
    pub fn script_path(&self) -> PathBuf {
        self.objects.folder.path().join("script")
    }

    pub fn write_script(&self, calls: &[Call]) -> Result<(), Error> {
        let mut bytes = Vec::new();
        for Call { function, input } in calls {
            let callable = &self.callables[*function];
            let (offsets, words) = (callable.offsets(), callable.words(input));
            let max_steps = if callable.is_main() { MAX_STEPS_OF_MAIN } else { MAX_STEPS };
            let objects: Vec<usize> =
                (1..callable.objects.len()).filter(|object| callable.reaches(input, *object)).collect();
            let [integer_mask, float_mask] = callable.result_masks;
            let size = offsets[callable.objects.len()];
            let header =
                [*function as u64, max_steps, integer_mask, float_mask, size, objects.len() as u64, words.len() as u64];
            let placed = objects.iter().flat_map(|object| [offsets[*object], callable.objects[*object].size]);
            let patches = words
                .iter()
                .flat_map(|((object, index), word)| [offsets[*object] + 8 * index, word.in_arena(&offsets)]);
            for word in header.into_iter().chain(placed).chain(patches) {
                bytes.extend(word.to_le_bytes());
            }
        }
        let path = self.script_path();
        Ok(std::fs::write(&path, bytes).map_err(files::Error::writing(&path))?)
    }

    /// Makes the calls of the script, of which there are `count`, in one build.
    pub fn try_script(&self, role: Role, count: usize) -> Result<Vec<Result<Trace, Dropped>>, Error> {
        let path = self.objects.path(role).with_extension("results");
        let mut bytes = vec![0; 8 * RESULT_WORDS * count];
        let prepare = || {
            let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            // What has been seen stays from one script to the next.
            file.set_len(SEEN_SIZE)?;
            file.set_len(SEEN_SIZE + 8 + bytes.len() as u64).map(|()| file)
        };
        let file = prepare().map_err(files::Error::writing(&path))?;
        let finished =
            tool::run(&mut self.objects.trial(role, &self.script_path(), &path, self.arguments), self.limits)?;
        if !finished.succeeded {
            return Err(Error::NotStarted(finished.errors));
        }
        file.read_exact_at(&mut bytes, SEEN_SIZE + 8).map_err(files::Error::reading(&path))?;
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        Ok(words.chunks(RESULT_WORDS).map(decode).collect())
    }

    /// Leaves a script of the calls that are defined, and that give the same result in every build, in just this order.
    /// The others are handed to `on_drop`.
    pub fn confirm(&self, mut calls: Vec<Call>, mut on_drop: impl FnMut(&Call, Dropped)) -> Result<Vec<Call>, Error> {
        // A library may keep state of its own, so that dropping one call changes the next.
        const MAX_PASSES: usize = 4;
        for pass in 1.. {
            self.write_script(&calls)?;
            let mut fates = self.try_script(Role::Sanitized, calls.len())?;
            if fates.iter().any(Result::is_err) && pass == 1 {
                calls = keep(calls, &fates, &mut on_drop);
                continue;
            }
            for &role in self.compared {
                for (fate, other) in fates.iter_mut().zip(self.try_script(role, calls.len())?) {
                    if fate.as_ref().is_ok_and(|trace| !other.is_ok_and(|other| other.digest == trace.digest)) {
                        *fate = Err(Dropped::BuildsDisagree);
                    }
                }
            }
            if fates.iter().all(Result::is_ok) {
                break;
            } else if pass >= MAX_PASSES {
                let unsteady: Vec<usize> =
                    calls.iter().zip(&fates).filter(|(_, fate)| fate.is_err()).map(|(call, _)| call.function).collect();
                for (call, fate) in calls.iter().zip(&mut fates) {
                    if unsteady.contains(&call.function) {
                        *fate = Err(Dropped::BuildsDisagree);
                    }
                }
            }
            calls = keep(calls, &fates, &mut on_drop);
        }
        Ok(calls)
    }
}

fn keep(calls: Vec<Call>, fates: &[Result<Trace, Dropped>], on_drop: &mut impl FnMut(&Call, Dropped)) -> Vec<Call> {
    let mut kept = Vec::new();
    for (call, fate) in calls.into_iter().zip(fates) {
        match fate {
            Ok(_) => kept.push(call),
            Err(reason) => on_drop(&call, *reason),
        }
    }
    kept
}
