//! Writing a script in the layout that Dexter gives it, so that the two tools' files can be compared.

use super::yaml::{Body, Yaml};
use crate::expect::update::fit_for_comment;

/// Whether YAML would read this text, without quotes, as the same string.
fn can_be_plain(text: &str, is_in_brackets: bool) -> bool {
    const WORDS: [&str; 9] = ["true", "false", "yes", "no", "on", "off", "null", "nan", "inf"];
    let is_tame = |c: char| c.is_alphanumeric() || " _()<>*&|=.".contains(c) || (!is_in_brackets && ",[]:".contains(c));
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(is_tame)
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !WORDS.contains(&text.to_lowercase().as_str())
}

fn quoted(text: &str) -> String {
    if text.contains(char::is_control) || fit_for_comment(text) != text {
        // YAML's double quotes take JSON's escapes.
        fit_for_comment(&serde_json::Value::from(text).to_string())
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

fn inline(node: &Yaml) -> String {
    on_one_line(node, false)
}

fn on_one_line(node: &Yaml, is_in_brackets: bool) -> String {
    let inner = |node: &Yaml| on_one_line(node, true);
    let body = match &node.body {
        _ if node.is_blank() => "null".into(),
        Body::Scalar(text, is_plain) if node.tag.is_empty() && (*is_plain || can_be_plain(text, is_in_brackets)) => {
            text.clone()
        }
        Body::Scalar(text, _) => quoted(text),
        Body::List(items) => format!("[{}]", items.iter().map(inner).collect::<Vec<_>>().join(", ")),
        Body::Map(pairs) => {
            let pairs: Vec<_> = pairs.iter().map(|(key, value)| format!("{}: {}", inner(key), inner(value))).collect();
            format!("{{{}}}", pairs.join(", "))
        }
    };
    if node.tag.is_empty() { body } else { format!("!{} {body}", node.tag) }
}

fn is_inline(node: &Yaml) -> bool {
    match &node.body {
        Body::Scalar(..) => true,
        Body::List(items) => items.is_empty() || !node.tag.is_empty(),
        Body::Map(pairs) => pairs.is_empty() || !node.tag.is_empty(),
    }
}

/// The lines of a node that follows an indicator, such as `-`.
fn after(indicator: char, node: &Yaml) -> impl Iterator<Item = String> {
    let lead = move |number: usize| if number == 0 { indicator } else { ' ' };
    lines(node).into_iter().enumerate().map(move |(number, line)| format!("{} {line}", lead(number)))
}

pub fn lines(node: &Yaml) -> Vec<String> {
    let pairs = match &node.body {
        Body::List(items) if !is_inline(node) => return items.iter().flat_map(|item| after('-', item)).collect(),
        Body::Map(pairs) if !is_inline(node) => pairs,
        _ => return vec![inline(node)],
    };
    let mut all = Vec::new();
    for (key, value) in pairs {
        if !matches!(key.body, Body::Scalar(..)) {
            all.push(format!("? {}", inline(key)));
            all.extend(after(':', value));
        } else if is_inline(value) {
            all.push(format!("{}: {}", inline(key), inline(value)));
        } else {
            let indent = if matches!(value.body, Body::List(_)) { "" } else { "  " };
            all.push(format!("{}:", inline(key)));
            all.extend(lines(value).into_iter().map(|line| format!("{indent}{line}")));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_read_back_as_it_was_and_cannot_end_a_comment() {
        for text in ["1", "'a'", "a: b", "true", "*p", "x #y", "\"*/\"", "two\nlines", "unsigned int", "é", "~", ""] {
            let written = lines(&Yaml::map(0, vec![(Yaml::string(0, text), Yaml::string(0, text))])).join("\n");
            let read = Yaml::parse(&written, 0).unwrap();
            let (key, value) = &read.pairs().unwrap()[0];
            assert_eq!((key.text().unwrap(), value.text().unwrap(), value.is_blank()), (text, text, false));
            assert!(!written.contains("*/"), "{written}");
        }
    }
}
