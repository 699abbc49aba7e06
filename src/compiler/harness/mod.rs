//! Building a source's functions into programs that call them from a script: as the user's command compiles them,
//! unoptimized, and with sanitizers. `runtime.c` is the part that is the same for every source.

mod linkage;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use linkage::Linkage;

use super::target::{as_operand, is_crate_name, is_library};
use super::{Compiler, Error, Scratch, SourceKind, Target};
use crate::files;
use crate::limits::Limits;
use crate::program::producer::Family;
use crate::program::unit::Language;

/// Where the runtime has a function that gives zero, and the number of the call that it is making, from 1.
pub const CALLBACK: u64 = 0x2000_0000_0010;
pub const CALL_NUMBER: u64 = 0x2000_0000_1000;
/// The memory for a call's arguments, its scratch objects and the blocks that it allocates.
pub const ARENA: u64 = 0x2000_0010_0000;
pub const ARENA_SIZE: u64 = 8 << 20;
/// The least room between two objects there.
pub const GAP: u64 = 128;
/// How many of a call's last comparisons are reported.
pub const COMPARISONS: usize = 6;

const WRAPPED: [&str; 11] =
    ["main", "malloc", "calloc", "realloc", "free", "memcpy", "memmove", "memset", "memcmp", "strlen", "strcpy"];
/// A panic would try to read the program's file, in order to print a backtrace.
const RUST_SHIM: &str = r#"#![no_main]
extern "C" fn abort_on_panic() { std::panic::set_hook(Box::new(|_| std::process::abort())) }
#[used] #[link_section = ".init_array"] static FIRST: extern "C" fn() = abort_on_panic;
"#;
const C_SANITIZERS: [&str; 8] = [
    "-ftrivial-auto-var-init=pattern",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize=vptr",
    "-fsanitize-undefined-trap-on-error",
    "-fsanitize-coverage=trace-pc,trace-cmp",
    "-fno-common",
    "-w",
    "-g0",
];
const OF_GCC: [&str; 1] = ["-fsanitize=pointer-subtract"];
/// LLVM would leave out the blocks that others imply, and so some whole loops. With GCC's option it leaves out all.
const OF_CLANG: [&str; 3] = ["-fsanitize-coverage=no-prune", "-mllvm", "-asan-detect-invalid-pointer-sub"];
const RUST_SANITIZERS: [&str; 7] = [
    "-Cllvm-args=-sanitizer-coverage-prune-blocks=0",
    "-Cdebug-assertions=on",
    "-Coverflow-checks=off",
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-trace-pc",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

/// The runtime's object file, which serves any number of sources.
pub struct Runtime(Scratch);

/// The three object files of some code, which are in its folder under the names of [`Role`].
pub struct Objects {
    pub source: PathBuf,
    pub kind: SourceKind,
    /// The command that has made the target's object. It links them all.
    pub compiler: Compiler,
    pub folder: Scratch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Target,
    Reference,
    /// It fails when a call's behaviour is undefined, and tells which blocks a call runs.
    Sanitized,
}

pub struct Builds {
    pub target: Target,
    pub reference: Target,
    /// The assembly that defines what the source only declares.
    pub stubs: String,
    pub objects: Objects,
}

fn write(path: &Path, text: &str) -> Result<(), Error> {
    Ok(std::fs::write(path, text).map_err(files::Error::writing(path))?)
}

/// Makes an object file of our own text, with the system's compiler and no debug info.
fn compile_own(path: &Path, text: &str, options: &[String], limits: Limits<'_>) -> Result<(), Error> {
    write(path, text)?;
    let arguments = ["-c".into(), path.into(), "-o".into(), path.with_extension("o").into()];
    Compiler::of_words(vec!["cc".into()]).with(options).invoke(&arguments, path, limits).map(drop)
}

/// Does one thing for each role, side by side.
fn for_each_role(work: impl Fn(Role) -> Result<(), Error> + Sync) -> Result<(), Error> {
    std::thread::scope(|scope| {
        let work = &work;
        let others = [Role::Reference, Role::Sanitized].map(|role| scope.spawn(move || work(role)));
        work(Role::Target)?;
        others.into_iter().try_for_each(|other| other.join().expect("building does not panic"))
    })
}

impl Runtime {
    pub fn build(limits: Limits<'_>) -> Result<Self, Error> {
        let folder = Scratch::new()?;
        let numbers = [
            ("CALLBACK", CALLBACK),
            ("CALL_NUMBER", CALL_NUMBER),
            ("ARENA", ARENA),
            ("ARENA_SIZE", ARENA_SIZE),
            ("GAP", GAP),
            ("COMPARISONS", COMPARISONS as u64),
        ];
        let mut options =
            ["-O1", "-fPIE", "-fno-builtin", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"].map(String::from).to_vec();
        options.extend(numbers.map(|(name, value)| format!("-D{name}={value:#x}ul")));
        compile_own(&folder.path().join("runtime.c"), include_str!("runtime.c"), &options, limits)?;
        Ok(Self(folder))
    }
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Reference => "reference",
            Self::Sanitized => "sanitized",
        }
    }
}

impl Objects {
    pub fn compile(
        source: &Path,
        language: Language,
        given: Option<&Compiler>,
        limits: Limits<'_>,
    ) -> Result<Self, Error> {
        files::require_file(source)?;
        let kind = SourceKind::Compiled(language);
        let compiler = given.cloned().unwrap_or_else(|| Compiler::default_for(kind)).with_debug_info();
        let objects = Self { source: source.into(), kind, compiler, folder: Scratch::new()? };
        let mut as_object = vec!["-c"];
        if language == Language::Rust {
            // Otherwise a small function gets no code until another crate calls it.
            as_object = vec!["--crate-type=lib", "--emit=obj", "-Clink-dead-code"];
            if !is_crate_name(source) {
                as_object.push("--crate-name=main");
            }
        }
        let compiling =
            Compiler::of_words(objects.compiler.words.iter().filter(|word| !is_library(word)).cloned().collect());
        for_each_role(|role| {
            let compiler = match role {
                Role::Target => compiling.clone(),
                Role::Reference => compiling.unoptimized(kind),
                Role::Sanitized if language == Language::Rust => compiling.unoptimized(kind).with(&RUST_SANITIZERS),
                Role::Sanitized if compiling.family(limits)? == Some(Family::Gcc) => {
                    compiling.unoptimized(kind).with(&C_SANITIZERS).with(&OF_GCC)
                }
                Role::Sanitized => compiling.unoptimized(kind).with(&C_SANITIZERS).with(&OF_CLANG),
            };
            let arguments = [as_operand(source), "-o".into(), objects.path(role).into()];
            compiler.with(&as_object).invoke(&arguments, source, limits).map(drop)
        })?;
        Ok(objects)
    }

    /// Makes room for the objects that another tool makes of a module of IR.
    pub fn of_ir(source: &Path) -> Result<Self, Error> {
        let kind = SourceKind::Assembly;
        Ok(Self { source: source.into(), kind, compiler: Compiler::default_for(kind), folder: Scratch::new()? })
    }

    /// Links one object, with a stub for each symbol that it needs and that starts with `prefix`.
    pub fn link_stubbing(
        &self,
        role: Role,
        symbols: &[&str],
        prefix: &str,
        runtime: &Runtime,
        limits: Limits<'_>,
    ) -> Result<(), Error> {
        let stubs = Linkage::of(&self.path(role))?.stubs_for(|name| name.starts_with(prefix), role);
        compile_own(&self.table(role), &(linkage::table(symbols, &BTreeMap::new()) + &stubs), &[], limits)?;
        self.link_one(role, &self.path(role), runtime, &[], limits)
    }

    pub fn target(&self, role: Role) -> Target {
        Target::built(&self.source, self.program(role), self.kind, self.compiler.clone())
    }

    /// The command that tries the calls of a script in one build, and writes their results.
    pub fn trial(&self, role: Role, script: &Path, results: &Path, arguments: &[OsString]) -> Command {
        let mut command = Command::new(self.program(role));
        command.arg(script).arg(results).args(arguments);
        command
    }

    /// The command that makes them in one process.
    pub fn play(&self, role: Role, script: &Path) -> Command {
        let mut command = Command::new(self.program(role));
        command.args(Builds::playing(script, &[]));
        command
    }

    pub fn path(&self, role: Role) -> PathBuf {
        self.program(role).with_extension("o")
    }

    fn program(&self, role: Role) -> PathBuf {
        self.folder.path().join(role.name())
    }

    fn table(&self, role: Role) -> PathBuf {
        self.folder.path().join(format!("{}_table.s", role.name()))
    }

    fn link_one(
        &self,
        role: Role,
        object: &Path,
        runtime: &Runtime,
        extra: &[&str],
        limits: Limits<'_>,
    ) -> Result<(), Error> {
        let table = self.table(role).with_extension("o");
        let mut inputs: Vec<OsString> = vec![object.into(), table.into(), runtime.0.path().join("runtime.o").into()];
        inputs.extend(WRAPPED.map(|name| format!("-Wl,--wrap={name}").into()));
        inputs.extend(["-Wl,-z,now"].iter().chain(extra).map(Into::into));
        let mut arguments: Vec<OsString> = vec!["-o".into(), self.program(role).into()];
        if self.kind == SourceKind::RUST {
            let shim = self.folder.path().join(format!("{}_shim.rs", role.name()));
            write(&shim, RUST_SHIM)?;
            arguments.push(shim.into());
            arguments.extend(
                inputs
                    .into_iter()
                    .flat_map(|input| ["-C".into(), [OsString::from("link-arg="), input].into_iter().collect()]),
            );
            // The objects need the library of their own toolchain, which a word such as `+nightly` picks.
            let has_toolchain = self.compiler.words.get(1).is_some_and(|word| word.starts_with('+'));
            let rustc = Compiler::of_words(self.compiler.words[..1 + usize::from(has_toolchain)].to_vec());
            return rustc.invoke(&arguments, &self.source, limits).map(drop);
        }
        let (libraries, options): (Vec<String>, Vec<String>) =
            self.compiler.words.iter().cloned().partition(|word| is_library(word));
        arguments.extend(inputs.into_iter().chain(libraries.into_iter().map(Into::into)));
        arguments.extend(self.kind.libraries().iter().map(Into::into));
        Compiler::of_words(options).invoke(&arguments, &self.source, limits).map(drop)
    }

    /// Gives programs whose scripts know each of `symbols` by its index.
    pub fn link(self, symbols: &[&str], runtime: &Runtime, limits: Limits<'_>) -> Result<Builds, Error> {
        let linkage = Linkage::of(&self.path(Role::Reference))?;
        let link_with = |probed: Option<&Linkage>| {
            for_each_role(|role| {
                let own =
                    if self.kind == SourceKind::RUST { Linkage::of(&self.path(role))? } else { Linkage::default() };
                let symbols = own.namesakes(symbols);
                let stubs = probed.map_or_default(|probed| linkage.stubs(probed, role));
                compile_own(&self.table(role), &(linkage::table(&symbols, &linkage.variables) + &stubs), &[], limits)?;
                self.link_one(role, &self.path(role), runtime, &[], limits)
            })
        };
        let mut stubs = String::new();
        if let Err(error @ Error::Rejected { .. }) = link_with(None) {
            // A link that lets anything pass shows what the libraries do not have.
            let probe = self.folder.path().join("probe.s");
            compile_own(&probe, &linkage.probe(), &[], limits)?;
            let lenient = ["-no-pie", "-Wl,--no-gc-sections,--unresolved-symbols=ignore-all"];
            self.link_one(Role::Reference, &probe.with_extension("o"), runtime, &lenient, limits).or(Err(error))?;
            let probed = Linkage::of(&self.program(Role::Reference))?;
            stubs = linkage.stubs(&probed, Role::Target);
            link_with(Some(&probed))?;
        }
        let (target, reference) = (self.target(Role::Target), self.target(Role::Reference));
        Ok(Builds { target, reference, stubs, objects: self })
    }
}

impl Builds {
    /// The arguments with which a build makes the calls of a script in one process.
    pub fn playing(script: &Path, arguments: &[OsString]) -> Vec<OsString> {
        [&[script.into(), "-".into()], arguments].concat()
    }
}
