//! As much of LLVM's IR as it takes to add lines to it. The text is always that which `opt -S` has printed.

use std::fmt;

/// The lines of a module, with each definition of a function as one item.
#[derive(Clone)]
pub struct Module(pub Vec<Item>);

#[derive(Clone)]
pub enum Item {
    Line(String),
    Definition(Definition),
}

#[derive(Clone)]
pub struct Definition {
    pub header: String,
    /// The braces are left out.
    pub lines: Vec<String>,
}

/// The line that declares or defines a function, or the part of a call from its result on.
pub struct Signature<'t> {
    /// Its linkage and the attributes of its result, and last the result's type.
    pub before: &'t str,
    /// This has no `@`.
    pub name: &'t str,
    pub parameters: Vec<&'t str>,
    pub after: &'t str,
}

pub struct Instruction<'t> {
    pub result: Option<&'t str>,
    pub opcode: &'t str,
    /// The words between the opcode and the first type.
    pub flags: Vec<&'t str>,
    /// Attached metadata is left out.
    pub operands: Vec<&'t str>,
    /// All that follows the opcode.
    pub rest: &'t str,
}

/// A `#dbg_value`, `#dbg_declare` or `#dbg_assign`.
pub struct Record<'t> {
    pub kind: &'t str,
    /// Each is a type and a value.
    pub operands: Vec<(&'t str, &'t str)>,
    /// These two are the numbers of metadata, with their `!`.
    pub variable: &'t str,
    pub location: &'t str,
    /// What is between the parentheses of its `!DIExpression`.
    pub expression: &'t str,
}

/// Each character outside quotes, with its offset and the depth of the brackets that are open before it.
fn unquoted(text: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let (mut is_quoted, mut depth) = (false, 0_usize);
    text.char_indices().filter_map(move |(at, c)| {
        is_quoted ^= c == '"';
        if is_quoted || c == '"' {
            return None;
        }
        let before = depth;
        match c {
            '(' | '[' | '{' | '<' => depth += 1,
            ')' | ']' | '}' | '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        Some((at, c, before))
    })
}

fn split_list(text: &str) -> Vec<&str> {
    let commas = unquoted(text).filter(|(_, c, depth)| *c == ',' && *depth == 0).map(|(at, ..)| at);
    let (mut parts, mut start) = (Vec::new(), 0);
    for end in commas.chain([text.len()]) {
        parts.push(text[start..end].trim());
        start = end + 1;
    }
    parts.retain(|part| !part.is_empty());
    parts
}

/// What is within the parentheses that open at the start of a text, and what follows them.
fn parenthesized(text: &str) -> Option<(&str, &str)> {
    let (end, ..) = unquoted(text).find(|(_, c, depth)| *c == ')' && *depth == 1)?;
    Some((text.get(1..end)?, &text[end + 1..]))
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-$._".contains(c)
}

/// The name that a text starts with, with its quotes if it has any.
fn leading_name(text: &str) -> &str {
    let end = match text.strip_prefix('"') {
        Some(rest) => rest.find('"').map(|at| at + 2),
        None => text.find(|c| !is_name_char(c)),
    };
    &text[..end.unwrap_or(text.len())]
}

/// The names in a line that start with a sigil, without it.
pub fn names_in(line: &str, sigil: char) -> impl Iterator<Item = &str> {
    unquoted(line).filter(move |(_, c, _)| *c == sigil).map(|(at, ..)| leading_name(&line[at + 1..]))
}

/// The keywords, types and numbers of a line.
pub fn words_in(line: &str) -> impl Iterator<Item = &str> {
    let starts = unquoted(line).filter(|(at, c, _)| {
        is_name_char(*c) && !line[..*at].ends_with(|before| is_name_char(before) || "%@!#".contains(before))
    });
    starts.map(|(at, ..)| leading_name(&line[at..]))
}

/// Puts a prefix before each global's name in a line, except LLVM's own and those that are numbers.
pub fn with_prefixed_globals(line: &str, prefix: &str) -> String {
    let is_sigil = |at: usize, c: char| {
        c == '@' || (c == '$' && !line[..at].ends_with(|before| is_name_char(before) || "%@".contains(before)))
    };
    let (mut text, mut copied) = (String::new(), 0);
    for (at, ..) in unquoted(line).filter(|(at, c, _)| is_sigil(*at, *c)) {
        let name = leading_name(&line[at + 1..]);
        if !name.starts_with("llvm.") && !name.starts_with(|c: char| c.is_ascii_digit()) {
            let start = at + 1 + usize::from(name.starts_with('"'));
            text = text + &line[copied..start] + prefix;
            copied = start;
        }
    }
    text + &line[copied..]
}

pub fn integer_width(ty: &str) -> Option<u32> {
    ty.strip_prefix('i')?.parse().ok()
}

/// The width of a type whose values are one number or pointer.
pub fn scalar_width(ty: &str) -> Option<u32> {
    match ty {
        "float" => Some(32),
        "double" | "ptr" => Some(64),
        _ => integer_width(ty),
    }
}

/// An operand's type, which has to be one word, and the rest.
pub fn typed(operand: &str) -> (&str, &str) {
    operand.split_once(' ').unwrap_or((operand, ""))
}

impl Module {
    pub fn parse(text: &str) -> Self {
        let (mut items, mut lines) = (Vec::new(), text.lines());
        while let Some(line) = lines.next() {
            if line.starts_with("define ") {
                let body = lines.by_ref().take_while(|line| *line != "}").map(String::from).collect();
                items.push(Item::Definition(Definition { header: line.into(), lines: body }));
            } else if !line.starts_with(';') {
                items.push(Item::Line(line.into()));
            }
        }
        Self(items)
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|item| if let Item::Line(line) = item { Some(line.as_str()) } else { None })
    }

    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.0.iter().filter_map(|item| if let Item::Definition(definition) = item { Some(definition) } else { None })
    }

    pub fn definitions_mut(&mut self) -> impl Iterator<Item = &mut Definition> {
        self.0
            .iter_mut()
            .filter_map(|item| if let Item::Definition(definition) = item { Some(definition) } else { None })
    }

    /// The number of each local variable's metadata, with its name.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lines().filter_map(variable_in)
    }
}

pub fn variable_in(line: &str) -> Option<(&str, &str)> {
    let (number, node) = line.split_once(" = ")?;
    let (name, _) = node.trim_start_matches("distinct ").strip_prefix("!DILocalVariable(name: \"")?.split_once('"')?;
    Some((number, name))
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for item in &self.0 {
            match item {
                Item::Line(line) => writeln!(f, "{line}")?,
                Item::Definition(Definition { header, lines }) => writeln!(f, "{header}\n{}\n}}", lines.join("\n"))?,
            }
        }
        Ok(())
    }
}

impl Definition {
    pub fn name(&self) -> &str {
        Signature::parse(&self.header).map_or("", |signature| signature.name)
    }

    pub fn has(&self, opcode: &str) -> bool {
        self.instructions().any(|instruction| instruction.opcode == opcode)
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.lines.iter().filter_map(|line| Record::parse(line))
    }

    pub fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        self.lines.iter().filter_map(|line| Instruction::parse(line))
    }
}

impl<'t> Signature<'t> {
    /// Gives `None` for a call through a pointer.
    pub fn parse(line: &'t str) -> Option<Self> {
        let (at, ..) = unquoted(line).find(|(_, c, depth)| *c == '@' && *depth == 0)?;
        let name = leading_name(&line[at + 1..]);
        let (parameters, after) = parenthesized(&line[at + 1 + name.len()..])?;
        Some(Self { before: line[..at].trim_end(), name, parameters: split_list(parameters), after })
    }

    pub fn result(&self) -> &'t str {
        self.before.rsplit(' ').next().unwrap_or_default()
    }
}

impl<'t> Instruction<'t> {
    /// Gives `None` for a label, a record, and a case of a `switch`.
    pub fn parse(line: &'t str) -> Option<Self> {
        let text = line.strip_prefix("  ").filter(|text| !text.starts_with([' ', ']']))?;
        let result = text.strip_prefix('%').map(|name| &text[..=leading_name(name).len()]);
        let text = result.map_or(text, |result| text[result.len()..].trim_start_matches(" = "));
        let text = ["tail ", "notail "].iter().find_map(|marker| text.strip_prefix(marker)).unwrap_or(text);
        let opcode = leading_name(text);
        let rest = text[opcode.len()..].trim_start_matches([' ', ',']);
        let is_flag = |word: &&str| {
            word.chars().all(|c| c.is_ascii_lowercase())
                && scalar_width(word).is_none()
                && !["void", "label", ""].contains(word)
        };
        let flags: Vec<&str> = rest.split(' ').take_while(is_flag).collect();
        let mut operands = split_list(rest.get(flags.iter().map(|flag| flag.len() + 1).sum()..).unwrap_or_default());
        operands.retain(|operand| !operand.starts_with('!'));
        Some(Self { result, opcode, flags, operands, rest })
    }

    pub fn operand(&self, index: usize) -> &'t str {
        self.operands.get(index).copied().unwrap_or_default()
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }
}

impl<'t> Record<'t> {
    pub fn parse(line: &'t str) -> Option<Self> {
        let text = line.trim_start().strip_prefix("#dbg_")?;
        let kind = leading_name(text);
        let parts = split_list(parenthesized(&text[kind.len()..])?.0);
        let &[value, variable, expression, .., location] = &parts[..] else { return None };
        let inside = |text: &'t str, node: &str| Some(parenthesized(text.strip_prefix(node)?)?.0);
        let operands = inside(value, "!DIArgList").map_or(vec![value], split_list).into_iter().map(typed).collect();
        Some(Self { kind, operands, variable, location, expression: inside(expression, "!DIExpression")? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instruction_is_split_outside_its_brackets_and_quotes() {
        let line = r#"  %"a, b" = getelementptr inbounds nuw { i8, i32 }, ptr %p, i64 -1, !dbg !7"#;
        let instruction = Instruction::parse(line).unwrap();
        assert_eq!((instruction.result, instruction.opcode), (Some(r#"%"a, b""#), "getelementptr"));
        assert_eq!(instruction.flags, ["inbounds", "nuw"]);
        assert_eq!(instruction.operands, ["{ i8, i32 }", "ptr %p", "i64 -1"]);
        assert!(Instruction::parse("    i32 1, label %next").is_none());
    }

    #[test]
    fn a_record_has_each_of_its_operands() {
        let line =
            "    #dbg_value(!DIArgList(i8 %a, i8 3), !9, !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_stack_value), !11)";
        let record = Record::parse(line).unwrap();
        assert_eq!(record.operands, [("i8", "%a"), ("i8", "3")]);
        assert_eq!(
            (record.variable, record.location, record.expression),
            ("!9", "!11", "DW_OP_LLVM_arg, 0, DW_OP_stack_value")
        );
    }

    #[test]
    fn only_the_programs_own_globals_are_renamed() {
        let line = r#"@"a b" = global [2 x ptr] [ptr @f$1, ptr @llvm.trap, ptr @0], comdat($g), section "@x""#;
        let renamed = r#"@"p.a b" = global [2 x ptr] [ptr @p.f$1, ptr @llvm.trap, ptr @0], comdat($p.g), section "@x""#;
        assert_eq!(with_prefixed_globals(line, "p."), renamed);
    }
}
