//! Number and character literals, in C's spelling and in Rust's.

use super::ast::Literal;
use super::parse::Dialect;
use crate::number::{FloatFormat, Kind, Number};
use crate::syntax::{Scanner, SyntaxError, is_word_char};

/// Reads the literal that starts with a digit or a point.
pub(super) fn number(scanner: &mut Scanner<'_>, dialect: Dialect) -> Result<Literal, SyntaxError> {
    let text = scanner.take(number_length(scanner.rest()));
    let plain = text.replace(['_', '\''], "").to_ascii_lowercase();
    integer(&plain, dialect)
        .or_else(|| float(&plain))
        .ok_or_else(|| scanner.error_at(text, format!("`{text}` is not a number")))
}

fn number_length(text: &str) -> usize {
    let exponent = if text.starts_with("0x") || text.starts_with("0X") { ['p', 'P'] } else { ['e', 'E'] };
    let ends_here = |&(at, c): &(usize, char)| {
        let after = &text[at + c.len_utf8()..];
        match c {
            '+' | '-' => !text[..at].ends_with(exponent) || text[..at].ends_with("size"),
            '.' => after.starts_with('.'),
            '\'' => !after.starts_with(|c: char| c.is_ascii_hexdigit()),
            _ => !is_word_char(c),
        }
    };
    text.char_indices().find(ends_here).map_or(text.len(), |(at, _)| at)
}

fn integer(text: &str, dialect: Dialect) -> Option<Literal> {
    let (radix, rest) = match text.as_bytes() {
        [b'0', b'x', ..] => (16, &text[2..]),
        [b'0', b'b', ..] => (2, &text[2..]),
        [b'0', b'o', ..] => (8, &text[2..]),
        [b'0', b'0'..=b'9', ..] if dialect == Dialect::C => (8, text),
        _ => (10, text),
    };
    let (digits, suffix) = rest.split_at(rest.find(|c: char| !c.is_digit(radix)).unwrap_or(rest.len()));
    let value = u128::from_str_radix(digits, radix).ok()?;
    let (is_unsigned, least_bits) = match suffix {
        "" => (false, 32),
        "u" => (true, 32),
        "l" | "ll" | "z" => (false, 64),
        "ul" | "lu" | "ull" | "llu" | "uz" | "zu" => (true, 64),
        _ => {
            return Some(Literal::Integer {
                value,
                kind: Kind::named(suffix).filter(|kind| !kind.is_float())?,
                has_suffix: true,
            });
        }
    };
    // C11 6.4.4.1: the first type that holds the value; a decimal one is unsigned only if it says so, or must be.
    let may_be_unsigned = |bits: u8| is_unsigned || radix != 10 || bits == 128;
    let kinds = [32, 64, 128].into_iter().filter(|bits| *bits >= least_bits).flat_map(|bits| {
        [(!is_unsigned).then_some(Kind::signed(bits)), may_be_unsigned(bits).then_some(Kind::unsigned(bits))]
    });
    let kind =
        kinds.flatten().find(|kind| value <= crate::number::low_bits(kind.bits() - u32::from(kind.is_signed())))?;
    Some(Literal::Integer { value, kind, has_suffix: !suffix.is_empty() })
}

fn float(text: &str) -> Option<Literal> {
    let suffixes = [
        ("f32", Kind::F32),
        ("f64", Kind::F64),
        ("f", Kind::F32),
        ("l", Kind::Float(FloatFormat::X87)),
        ("", Kind::F64),
    ];
    let (digits, kind) = suffixes.into_iter().find_map(|(suffix, kind)| Some((text.strip_suffix(suffix)?, kind)))?;
    let is_float = digits.contains(['.', 'e', 'p']) || text.len() - digits.len() == 3;
    if !is_float {
        return None;
    }
    Number::parse(kind, digits)?;
    Some(Literal::Float { digits: digits.into(), kind, has_suffix: digits != text })
}

/// The value of what stands between single quotes.
pub(super) fn character(text: &str) -> Option<u32> {
    let Some(escape) = text.strip_prefix('\\') else { return text.parse::<char>().ok().map(u32::from) };
    let named = escape.parse().ok().and_then(|c: char| "abtnvfr".find(c)).map(|at| at as u32 + 7);
    named.or_else(|| match escape.as_bytes() {
        [c @ (b'\\' | b'\'' | b'"' | b'?')] => Some((*c).into()),
        [b'x' | b'u', ..] => u32::from_str_radix(escape[1..].trim_matches(['{', '}']), 16).ok(),
        _ => u32::from_str_radix(escape, 8).ok(),
    })
}
