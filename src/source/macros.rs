//! The macros that a C or C++ file defines or includes. We do not expand them: it is enough to know which names each
//! could touch.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::syntax::is_word_char;

const SYSTEM_FOLDERS: [&str; 3] = ["/usr/include", "/usr/include/x86_64-linux-gnu", "/usr/local/include"];
/// The compiler's own headers, which are in no fixed folder.
const BUILT_IN: [&str; 13] = [
    "arm_neon.h",
    "stddef.h",
    "stdarg.h",
    "stdbool.h",
    "stdint.h",
    "stdalign.h",
    "stdatomic.h",
    "stdnoreturn.h",
    "float.h",
    "limits.h",
    "iso646.h",
    "cpuid.h",
    "omp.h",
];

const CALLING_CONVENTIONS: [&str; 9] = [
    "ms_abi",
    "regcall",
    "vectorcall",
    "preserve_none",
    "preserve_most",
    "preserve_all",
    "no_caller_saved_registers",
    "swift",
    "interrupt)",
];

#[derive(Default)]
pub(super) struct Macros {
    /// The words of each macro's definitions, less its parameters. Both branches of every `#if` count.
    bodies: FxHashMap<String, Vec<String>>,
    /// The system's headers that are included directly, and the macros that they and theirs define.
    system_headers: Vec<PathBuf>,
    system_macros: OnceCell<Box<Macros>>,
    /// A header of the program's own that was not found.
    pub missing_header: Option<String>,
    /// Whether one of these files may declare an operator that takes a reference which is not `const`.
    pub overloads_operators: bool,
    /// Whether one of them names a calling convention other than the system's, or gives a variable a register.
    pub names_calling_convention: bool,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_word_char(c)).filter(|word| !word.is_empty())
}

impl Macros {
    pub fn of(path: &Path, bytes: &[u8]) -> Self {
        let mut macros = Self::default();
        let mut seen = FxHashSet::default();
        let mut pending = macros.read(path, bytes);
        while let Some(header) = pending.pop() {
            if seen.insert(header.canonicalize().unwrap_or_default()) {
                let bytes = super::with_c_line_ends(crate::files::read(&header).unwrap_or_default());
                pending.extend(macros.read(&header, &bytes));
            }
        }
        macros
    }

    /// Takes in one file's definitions, and gives the headers that it includes. Lines are read as the preprocessor
    /// reads them, without a parser, so that a directive counts wherever it stands.
    fn read(&mut self, path: &Path, bytes: &[u8]) -> Vec<PathBuf> {
        let text = String::from_utf8_lossy(bytes).replace("\\\r\n", "").replace("\\\n", "");
        let parameters = text
            .split("operator")
            .skip(1)
            .filter_map(|rest| rest.split(['{', ';']).next())
            .flat_map(|head| head.split([',', '(']).skip(1));
        self.overloads_operators |= parameters
            .into_iter()
            .any(|parameter| parameter.contains('&') && !parameter.contains("const") && !parameter.contains("stream"));
        self.names_calling_convention |= CALLING_CONVENTIONS.iter().any(|name| text.contains(name))
            || text.lines().any(|line| line.contains("register ") && line.contains("asm"));
        let mut headers = Vec::new();
        for directive in text
            .lines()
            .filter_map(|line| line.trim_start_matches(['\u{feff}', ' ', '\t']).strip_prefix('#'))
            .map(str::trim)
        {
            if let Some(definition) = directive.strip_prefix("define").map(str::trim_start) {
                let (name, rest) =
                    definition.split_at(definition.find(|c| !is_word_char(c)).unwrap_or(definition.len()));
                let (parameters, body) =
                    rest.strip_prefix('(').and_then(|rest| rest.split_once(')')).unwrap_or(("", rest));
                let free = words(body).filter(|word| words(parameters).all(|parameter| parameter != *word));
                let known = self.bodies.entry(name.into()).or_default();
                known.extend(free.map(Into::into));
                // Pasting can make any name, and a brace that is left open can put what follows into a loop.
                if body.contains("##") || body.matches('{').count() != body.matches('}').count() {
                    known.push("##".into());
                }
                let without_tests =
                    ["==", "!=", "&&"].iter().fold(body.to_string(), |text, test| text.replace(test, " "));
                if ["=", "++", "--", "&"].iter().any(|operator| without_tests.contains(operator)) {
                    known.push("=".into());
                }
            } else if let Some(included) = directive.strip_prefix("include").map(str::trim_start) {
                let name = included.split(['"', '<', '>']).nth(1).unwrap_or(included);
                let beside = path.with_file_name("").join(name);
                let is_cpp_library = included.starts_with('<') && !name.contains('.');
                let in_system =
                    SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|path| path.exists());
                let is_system = BUILT_IN.contains(&name) || name.ends_with("intrin.h") || in_system.is_some();
                self.system_headers.extend(in_system);
                if beside.is_file() {
                    headers.push(beside);
                } else if !is_system && !is_cpp_library {
                    self.missing_header.get_or_insert(name.into());
                }
            }
        }
        headers
    }

    /// Whether one of the system's headers defines a macro. Those touch only the variables that they are passed.
    pub fn is_system_macro(&self, name: &str) -> bool {
        let read_all = || {
            let mut macros = Self { system_headers: self.system_headers.clone(), ..Self::default() };
            // The compiler's own headers and C++'s stand on these.
            macros.read(
                Path::new(""),
                b"#include <limits.h>\n#include <stdint.h>\n#include <stdlib.h>\n#include <stdio.h>",
            );
            let mut seen = FxHashSet::default();
            while let Some(header) = macros.system_headers.pop() {
                if seen.insert(header.clone()) {
                    macros.read(Path::new(""), &crate::files::read(&header).unwrap_or_default());
                }
            }
            Box::new(macros)
        };
        self.system_macros.get_or_init(read_all).defines(name)
    }

    pub fn defines(&self, name: &str) -> bool {
        self.bodies.contains_key(name)
    }

    /// Whether a macro could expand to something that names `variable`, or that jumps into its scope.
    pub fn may_touch(&self, name: &str, variable: &str) -> bool {
        self.may_expand_to(name, &[variable, "##", "case", "default"])
    }

    /// Whether a macro is known, and has nothing that could assign to an argument or take its address.
    pub fn only_reads(&self, name: &str) -> bool {
        let writers = ["=", "##", "asm", "__asm__", "va_arg", "va_start"];
        self.defines(name) && self.missing_header.is_none() && !self.may_expand_to(name, &writers)
    }

    pub fn may_expand_to(&self, name: &str, words: &[&str]) -> bool {
        let mut seen = FxHashSet::default();
        let mut pending = vec![name];
        while let Some(next) = pending.pop() {
            for word in self.bodies.get(next).into_iter().flatten().filter(|word| seen.insert(*word)) {
                if words.contains(&word.as_str()) {
                    return true;
                }
                pending.push(word);
            }
        }
        false
    }
}
