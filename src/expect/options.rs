//! Which compiler options a source may ask for. Building a source must not run a program or write a file that the source
//! names, so an option is passed on only if it is known to do neither.

/// These take a value, in the same word or in the next.
const WITH_VALUE: [&str; 6] = ["-D", "-U", "-I", "-l", "-include", "--param"];
const WHOLE: [&str; 9] =
    ["-w", "-g", "-ansi", "-pedantic", "-pedantic-errors", "-pthread", "-static", "-pie", "-no-pie"];
/// These take a value after `=` that is never a file or a command.
const SETTINGS: &str = "std march mtune mfpmath mabi mcmodel masm mpreferred-stack-boundary mincoming-stack-boundary \
    mprefer-vector-width mstringop-strategy mtls-dialect fvisibility fexcess-precision ffp-contract fcf-protection \
    fsanitize fabi-version flto-partition finline-limit ftls-model fvect-cost-model fstack-reuse fira-algorithm \
    fira-region ftrivial-auto-var-init fzero-call-used-regs ftemplate-depth fconstexpr-depth ftree-parallelize-loops \
    falign-functions falign-jumps falign-labels falign-loops fpack-struct freorder-blocks-algorithm Werror";
/// The starts of the options without a value that only choose how code or debug info is made.
const SWITCHES: &str = "O W m fno- gno- g0 g1 g2 g3 ggdb gdwarf gstrict gvariable gstatement ginline gcolumn gsimple \
    gsplit-dwarf fdebug-types fcompare-debug fvar-tracking fstandalone-debug fextend-variable ftree- fipa- finline \
    fearly-inlining fpartial-inlining findirect-inlining fkeep- funroll- fpeel- fsplit- funswitch- floop- fschedule- \
    fsched- fselective- fmodulo- fgcse frename- freorder- fweb ftracer fomit- foptimize- fexpensive- fif- fivopts fdce \
    fdse fcse- fcprop- fcrossjumping fcaller-saves fshrink-wrap fforward- fmove- fmerge- fthread-jumps fpeephole \
    fcode-hoisting fdevirtualize fdelete- fguess- fvectorize fslp- flto ffat-lto fwhole-program ftoplevel- ffunction- \
    fdata- fpic fPIC fpie fPIE fcommon fstrict- fwrapv ftrapv ffast-math ffinite- fsigned- funsigned- funsafe- \
    fassociative- freciprocal- frounding- ffloat- fshort- fbuiltin ffreestanding fexceptions fnon-call- fasynchronous- \
    funwind- fstack-protector fstack-clash fstack-check fopenmp fgnu fms- fpermissive fcoroutines fconcepts frtti \
    fchar8_t fsized- faligned- felide- fvisibility-";
/// These start as switches do, and are not.
const EXCEPTIONS: [&str; 3] = ["mllvm", "module-", "migrate"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub passed: Vec<String>,
    pub refused: Vec<String>,
}

impl Options {
    pub fn sort(words: impl IntoIterator<Item = String>) -> Self {
        let mut options = Self::default();
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let takes_next = WITH_VALUE.contains(&word.as_str());
            let mut is_harmless = takes_next || is_harmless(&word);
            let mut group = vec![word];
            if takes_next {
                group.extend(words.next());
                is_harmless = group.len() == 2 && !group[1].starts_with('-');
            }
            // GCC reads more options from a file that any value names with `@`.
            if is_harmless && !group.iter().any(|word| word.contains('@')) {
                options.passed.extend(group);
            } else {
                options.refused.extend(group);
            }
        }
        options
    }
}

fn is_harmless(word: &str) -> bool {
    if WHOLE.contains(&word) || ["-D", "-U", "-I", "-l", "--param="].iter().any(|start| word.starts_with(start)) {
        return true;
    }
    let Some(option) = word.strip_prefix('-') else { return false };
    if let Some((name, _)) = option.split_once('=') {
        return SETTINGS.split_whitespace().any(|setting| setting == name);
    }
    option.chars().all(|c| c.is_ascii_alphanumeric() || "-_+.".contains(c))
        && SWITCHES.split_whitespace().any(|start| option.starts_with(start))
        && !EXCEPTIONS.iter().any(|start| option.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(text: &str) -> String {
        Options::sort(text.split(' ').map(Into::into)).passed.join(" ")
    }

    #[test]
    fn options_that_only_choose_code_are_passed_on() {
        let all = "-g -O2 -fno-ipa-icf -ftree-vectorize -std=gnu99 -D X=1 --param max-inline-insns-auto=0 -msse4.1 -Wno-psabi";
        assert_eq!(passed(all), all);
    }

    #[test]
    fn options_that_run_or_write_are_not() {
        let all = "-wrapper ./w.sh -MD -MF keep -o x -B. -specs=s @more -I@more -D @more -Wl,-Map,x -Wp,-MD,x -fplugin=p \
                   -fdump-tree-all=x -fopt-info=x -fcompare-debug=-wrapper -Xclang -mllvm -fuse-ld=./ld -save-temps \
                   -fmodule-mapper=|sh -fprofile-generate -gen-reproducer -I";
        assert_eq!(passed(all), "");
    }
}
