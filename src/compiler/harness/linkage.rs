//! What an object file gives and needs, and the assembly that ties it to the runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use object::{NameOrOrdinal, Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, SymbolKind};

use super::{Error, Role, WRAPPED};
use crate::compiler::passes::demangled;
use crate::files;

/// A variable that is only declared gets this many bytes of zeros. It has as many before it, where no sanitizer guards it.
const STUB_SIZE: usize = 1024;
/// A larger variable is not compared after each call.
const MAX_COMPARED: u64 = 256;
const NO_EXECUTABLE_STACK: &str = ".section .note.GNU-stack, \"\", @progbits\n";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Function,
    Variable,
    ThreadLocal,
}

#[derive(Default)]
pub struct Linkage {
    /// The functions that any other file may call. An inline function or a template's instance is not among them.
    pub exported: BTreeSet<String>,
    /// The variables that any other file may read, each with its size.
    pub(super) variables: BTreeMap<String, u64>,
    /// What it defines, or takes from a library that was found.
    resolved: BTreeSet<String>,
    needed: BTreeMap<String, Need>,
}

impl Linkage {
    pub fn of(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path).map_err(files::Error::reading(path))?;
        let file = object::File::parse(&*bytes).map_err(|_| Error::NoObjectFile)?;
        let mut called = BTreeSet::new();
        for (_, relocation) in file.sections().flat_map(|section| section.relocations()) {
            if let (RelocationKind::PltRelative, RelocationTarget::Symbol(index)) =
                (relocation.kind(), relocation.target())
            {
                called.insert(index.0);
            }
        }
        let mut linkage = Self::default();
        for symbol in file.symbols() {
            let name = symbol.name().unwrap_or_default().to_owned();
            if symbol.is_undefined() && symbol.is_global() && !symbol.is_weak() {
                let need = match symbol.kind() {
                    SymbolKind::Tls => Need::ThreadLocal,
                    _ if called.contains(&symbol.index().0) => Need::Function,
                    _ => Need::Variable,
                };
                linkage.needed.insert(name, need);
            } else if !symbol.is_undefined() {
                if symbol.kind() == SymbolKind::Text && symbol.is_global() && !symbol.is_weak() {
                    linkage.exported.insert(name.clone());
                } else if symbol.kind() == SymbolKind::Data && symbol.is_global() && !symbol.is_weak() {
                    linkage.variables.insert(name.clone(), symbol.size());
                }
                linkage.resolved.insert(name);
            }
        }
        let imports = file.imports().into_iter().flatten().flatten().filter(|import| !import.library().is_empty());
        for import in imports {
            if let NameOrOrdinal::Name(name) = import.name() {
                linkage.resolved.insert(String::from_utf8_lossy(name).into_owned());
            }
        }
        let copied = file.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        linkage.resolved.extend(copied.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())));
        Ok(linkage)
    }

    /// This object's symbols for the functions that another build of a Rust source has under `symbols`. How a name is
    /// mangled depends on whether its function may be inlined.
    pub(super) fn namesakes<'l>(&'l self, symbols: &[&'l str]) -> Vec<&'l str> {
        let mut by_name: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for own in &self.exported {
            by_name.entry(demangled(own)).or_default().push(own);
        }
        let namesake = |symbol: &&'l str| match by_name.get(&demangled(symbol)).map(Vec::as_slice) {
            Some(&[only]) => only,
            _ => *symbol,
        };
        symbols.iter().map(namesake).collect()
    }

    /// Assembly that asks for all that this object needs, whatever its visibility, so that a link shows what is there.
    pub(super) fn probe(&self) -> String {
        let names = self.needed.iter().filter(|(_, need)| **need != Need::ThreadLocal).map(|(name, _)| quoted(name));
        names.fold(format!("{NO_EXECUTABLE_STACK}.data\n"), |text, name| text + ".quad " + &name + "\n")
    }

    /// Defines what this object needs and a program that was linked from its probe lacks. The functions give zero.
    pub(super) fn stubs(&self, program: &Self, role: Role) -> String {
        let is_lacking = |name: &str| {
            !program.resolved.contains(name)
                && !WRAPPED.contains(&name)
                && name != "_GLOBAL_OFFSET_TABLE_"
                // The C++ library has thread-locals, which a probe cannot ask for.
                && !name.starts_with("_ZSt")
        };
        self.stubs_for(is_lacking, role)
    }

    pub(super) fn stubs_for(&self, is_lacking: impl Fn(&str) -> bool, role: Role) -> String {
        let mut text = String::new();
        for (name, need) in self.needed.iter().filter(|(name, _)| is_lacking(name)) {
            let zeros = format!(".zero {STUB_SIZE}");
            let (section, before, body) = match need {
                Need::Function if role == Role::Sanitized => (".text", "", "jmp dwcheck_stub"),
                Need::Function => (".text", "", "xor %eax, %eax; xor %edx, %edx; xorps %xmm0, %xmm0; ret"),
                Need::Variable => (".bss", &*zeros, &*zeros),
                Need::ThreadLocal => (".tbss", &*zeros, &*zeros),
            };
            let name = quoted(name);
            let _ = writeln!(
                text,
                ".pushsection {section}; {before}; .balign 64; .globl {name}; {name}: {body}; .popsection"
            );
        }
        text
    }
}

fn quoted(symbol: &str) -> String {
    format!("\"{}\"", symbol.replace(['"', '\\', '\n'], "_"))
}

/// The tables of the functions that a script can call, and of the variables that must come out alike in every build.
/// What a build lacks is null there.
pub(super) fn table(symbols: &[&str], variables: &BTreeMap<String, u64>) -> String {
    let mut text = format!("{NO_EXECUTABLE_STACK}.section .data.rel.ro, \"aw\"\n.balign 8\n");
    text += ".globl dwcheck_variables\ndwcheck_variables:\n";
    for (name, size) in variables.iter().filter(|(_, size)| (1..=MAX_COMPARED).contains(*size)) {
        let _ = writeln!(text, ".weak {0}; .quad {0}, {size}", quoted(name));
    }
    text += ".quad 0, 0\n";
    let main = if symbols.contains(&"main") { "__real_main" } else { "-1" };
    let _ = writeln!(text, ".globl dwcheck_main, dwcheck_functions\ndwcheck_main: .quad {main}\ndwcheck_functions:");
    for symbol in symbols {
        let _ = match *symbol {
            "main" => writeln!(text, ".quad __real_main"),
            symbol => writeln!(text, ".weak {0}; .quad {0}", quoted(symbol)),
        };
    }
    text
}
