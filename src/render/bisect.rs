//! The line for each build that `bisect` tries.

use super::terminal::remark;
use crate::jobs::bisect::Answer;

pub fn show_build(options: &[String], answer: Answer) {
    let word = match answer {
        Answer::Good => "good",
        Answer::Bad => "bad",
        Answer::CannotTell => "cannot tell",
    };
    let options = match options {
        [] => "as given".into(),
        [first, _, _, ..] if first.starts_with("-fno-") => format!("{first} and {} more", options.len() - 1),
        [.., last] if last.contains("-opt-bisect-limit") => last.trim_start_matches("-Cllvm-args=").into(),
        _ => options.join(" "),
    };
    remark(&format!("{word:>12}  {options}"));
}
