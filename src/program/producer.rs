//! What a unit's `DW_AT_producer` says about the compiler that made it.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Clang,
    Gcc,
    Rustc,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Clang, Self::Gcc, Self::Rustc];

    pub fn name(self) -> &'static str {
        match self {
            Self::Clang => "clang",
            Self::Gcc => "gcc",
            Self::Rustc => "rustc",
        }
    }

    /// Recognises a compiler by how it describes itself, in `DW_AT_producer` or for `--version`. Both can hold paths,
    /// so no single word is proof.
    pub fn of_description(text: &str) -> Option<Self> {
        let first_line = text.lines().next().unwrap_or_default();
        if text.starts_with("GNU ") || text.contains("Free Software Foundation") {
            Some(Self::Gcc)
        } else if first_line.starts_with("rustc ") || first_line.contains("(rustc version ") {
            Some(Self::Rustc)
        } else if first_line.contains("clang version ") {
            Some(Self::Clang)
        } else {
            None
        }
    }
}

/// The options with which a compiler may fuse, reorder or widen floating-point operations.
const LOOSE_ROUNDING: [&str; 8] = [
    "-ffast-math",
    "-Ofast",
    "-funsafe-math-optimizations",
    "-fassociative-math",
    "-freciprocal-math",
    "-ffp-model=fast",
    "-mfpmath=387",
    "-fsingle-precision-constant",
];

pub fn allows_loose_rounding<S: AsRef<str>>(options: impl IntoIterator<Item = S>) -> bool {
    options.into_iter().any(|option| LOOSE_ROUNDING.contains(&option.as_ref()))
}

pub struct Producer<'a> {
    pub text: Cow<'a, str>,
    pub family: Option<Family>,
}

impl<'a> Producer<'a> {
    pub fn new(text: Cow<'a, str>) -> Self {
        Self { family: Family::of_description(&text), text }
    }

    pub fn is_gcc(&self) -> bool {
        self.family == Some(Family::Gcc)
    }

    /// The first word that starts with a digit, such as `12.2.0`.
    pub fn version(&self) -> &str {
        self.text.split(' ').find(|word| word.starts_with(|c: char| c.is_ascii_digit())).unwrap_or_default()
    }

    /// The options that the compiler recorded. GCC does so by default, and clang only when it is asked to.
    pub fn options(&self) -> impl Iterator<Item = &str> {
        self.text.split(' ').filter(|word| word.starts_with('-'))
    }

    /// Whether the recorded options turn optimization on, or `None` if none are recorded.
    pub fn is_optimizing(&self) -> Option<bool> {
        self.options().next()?;
        Some(self.options().filter(|option| option.starts_with("-O")).last().is_some_and(|level| level != "-O0"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_does_not_decide_the_family() {
        let family = Family::of_description;
        assert_eq!(family("rustc-gcc (Debian) 12.2.0\nCopyright Free Software Foundation"), Some(Family::Gcc));
        assert_eq!(family("Debian clang version 22.1.8\nInstalledDir: /rustc /bin"), Some(Family::Clang));
        assert_eq!(family("clang LLVM (rustc version 1.95.0 (59807616e 2026-04-14))"), Some(Family::Rustc));
        assert_eq!(family("GNU C17 12.2.0 -fplugin=/clang version /x.so"), Some(Family::Gcc));
        assert_eq!(family("tcc version 0.9.27"), None);
    }

    #[test]
    fn the_last_recorded_level_counts() {
        let level = |text: &str| Producer::new(text.into()).is_optimizing();
        assert_eq!(level("GNU C17 12.2.0 -g -O2 -O0"), Some(false));
        assert_eq!(level("GNU C17 12.2.0 -g"), Some(false));
        assert_eq!(level("GNU C17 12.2.0 -g -Og"), Some(true));
        assert_eq!(level("Debian clang version 22.1.8 (1~deb12u1)"), None);
    }
}
