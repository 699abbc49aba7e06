//! The grammar of expressions. C and Rust differ in their casts and in how tightly bitwise operators bind.

use super::ast::{Ast, Binary, Literal, TypeName, Unary};
use super::literal;
use crate::number::{Arithmetic, Comparison, Kind};
use crate::syntax::{Scanner, SyntaxError, is_word_char};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    C,
    Rust,
}

pub struct Parser<'p, 't> {
    pub scanner: &'p mut Scanner<'t>,
    pub dialect: Dialect,
    /// Names that are known to be types.
    pub types: &'p [String],
}

/// The name of the member that `size()` and `length()` stand for. No record has it.
pub const SIZE_OF_CONTAINER: &str = "size()";

type Parsed = Result<Ast, SyntaxError>;

/// Each operator with its precedence in C and in Rust. Longer spellings come first.
const OPERATORS: [(&str, Binary, [u8; 2]); 18] = [
    ("||", Binary::Or, [1, 1]),
    ("&&", Binary::And, [2, 2]),
    ("<<", Binary::Arithmetic(Arithmetic::Shl), [8, 8]),
    (">>", Binary::Arithmetic(Arithmetic::Shr), [8, 8]),
    ("==", Binary::Compare(Comparison::Eq), [6, 3]),
    ("!=", Binary::Compare(Comparison::Ne), [6, 3]),
    ("<=", Binary::Compare(Comparison::Le), [7, 3]),
    (">=", Binary::Compare(Comparison::Ge), [7, 3]),
    ("<", Binary::Compare(Comparison::Lt), [7, 3]),
    (">", Binary::Compare(Comparison::Gt), [7, 3]),
    ("|", Binary::Arithmetic(Arithmetic::Or), [3, 4]),
    ("^", Binary::Arithmetic(Arithmetic::Xor), [4, 5]),
    ("&", Binary::Arithmetic(Arithmetic::And), [5, 6]),
    ("+", Binary::Arithmetic(Arithmetic::Add), [9, 9]),
    ("-", Binary::Arithmetic(Arithmetic::Sub), [9, 9]),
    ("*", Binary::Arithmetic(Arithmetic::Mul), [10, 10]),
    ("/", Binary::Arithmetic(Arithmetic::Div), [10, 10]),
    ("%", Binary::Arithmetic(Arithmetic::Rem), [10, 10]),
];

const PREFIXES: [(&str, Unary); 6] = [
    ("+", Unary::Plus),
    ("-", Unary::Negate),
    ("~", Unary::Complement),
    ("!", Unary::Not),
    ("*", Unary::Deref),
    ("&", Unary::AddressOf),
];

const TYPE_WORDS: [&str; 12] =
    ["unsigned", "signed", "char", "short", "int", "long", "float", "double", "void", "bool", "_Bool", "__int128"];
const TYPE_DECORATIONS: [&str; 6] = ["const", "volatile", "struct", "union", "enum", "class"];

impl<'t> Parser<'_, 't> {
    fn nested<T>(
        &mut self,
        parse: impl FnOnce(&mut Parser<'_, 't>) -> Result<T, SyntaxError>,
    ) -> Result<T, SyntaxError> {
        let (dialect, types) = (self.dialect, self.types);
        self.scanner.nested(|scanner| parse(&mut Parser { scanner, dialect, types }))
    }

    pub fn expression(&mut self) -> Parsed {
        self.nested(|parser| {
            let condition = parser.binary(1)?;
            // `?=` belongs to the grammar of expectations.
            if parser.scanner.rest().starts_with("?=") || !parser.scanner.eat("?") {
                return Ok(condition);
            }
            let yes = parser.expression()?;
            parser.scanner.require(":")?;
            Ok(Ast::Conditional(Box::new([condition, yes, parser.expression()?])))
        })
    }

    fn binary(&mut self, least: u8) -> Parsed {
        let mut left = self.cast_chain()?;
        while let Some(&(symbol, operator, levels)) =
            OPERATORS.iter().find(|(symbol, ..)| self.scanner.rest().starts_with(symbol))
        {
            let level = levels[self.dialect as usize];
            if level < least {
                break;
            }
            self.scanner.take(symbol.len());
            self.scanner.deepen()?;
            left = Ast::Binary(operator, Box::new([left, self.nested(|parser| parser.binary(level + 1))?]));
        }
        Ok(left)
    }

    fn cast_chain(&mut self) -> Parsed {
        let mut operand = self.unary()?;
        while self.dialect == Dialect::Rust && self.scanner.eat("as") {
            self.scanner.deepen()?;
            let mut pointers = 0;
            while self.scanner.eat("*") && (self.scanner.eat("const") || self.scanner.eat("mut")) {
                pointers += 1;
            }
            let name = self.path().ok_or_else(|| self.scanner.expected("a type"))?;
            operand = Ast::Cast(TypeName { name, pointers }, Box::new(operand));
        }
        Ok(operand)
    }

    /// An operand with its prefixes and suffixes.
    pub fn unary(&mut self) -> Parsed {
        self.nested(|parser| {
            let rest = parser.scanner.rest();
            if rest.starts_with("++") || (rest.starts_with("--") && parser.dialect == Dialect::C) {
                return Err(parser.scanner.error_at(&rest[..2], "an expression cannot change the program".into()));
            }
            if let Some((_, operator)) = PREFIXES.iter().find(|(symbol, _)| parser.scanner.eat(symbol)) {
                return Ok(Ast::Unary(*operator, Box::new(parser.unary()?)));
            }
            if parser.scanner.eat("sizeof") {
                return match parser.parenthesized_type(false) {
                    Some(ty) => Ok(Ast::SizeOfType(ty)),
                    None => Ok(Ast::Unary(Unary::SizeOf, Box::new(parser.unary()?))),
                };
            }
            match parser.parenthesized_type(true) {
                Some(ty) => Ok(Ast::Cast(ty, Box::new(parser.unary()?))),
                None => parser.postfix(),
            }
        })
    }

    /// Reads `(type)` if that is what comes next. A lone name is a type only if an operand follows it.
    fn parenthesized_type(&mut self, is_cast: bool) -> Option<TypeName> {
        let mut ahead = self.scanner.clone();
        if !ahead.eat("(") {
            return None;
        }
        let (ty, is_certain) = Parser { scanner: &mut ahead, dialect: self.dialect, types: self.types }.type_name()?;
        if !ahead.eat(")") {
            return None;
        }
        let starts_operand = |c: char| is_word_char(c) || "(~'".contains(c);
        let rest = ahead.rest();
        let has_operand = (rest.starts_with(starts_operand) && !ahead.clone().eat("as"))
            || (rest.starts_with('!') && !rest.starts_with("!="));
        let is_type = is_certain || (is_cast && has_operand);
        if !is_type {
            return None;
        }
        *self.scanner = ahead;
        Some(ty)
    }

    /// A C type, and whether the text could be nothing else.
    fn type_name(&mut self) -> Option<(TypeName, bool)> {
        let mut words = Vec::new();
        let mut pointers = 0;
        let mut is_certain = false;
        loop {
            if TYPE_DECORATIONS.iter().any(|word| self.scanner.eat(word)) {
                is_certain = true;
            } else if let Some(word) = TYPE_WORDS.iter().find(|word| self.scanner.eat(word)) {
                is_certain = true;
                words.push(word.to_string());
            } else if !words.is_empty() && self.scanner.eat("*") {
                pointers += 1;
            } else if words.is_empty() {
                words.push(self.path()?);
            } else {
                let name = words.join(" ");
                is_certain |= pointers > 0
                    || self.types.contains(&name)
                    || (name.ends_with("_t") && Kind::named(&name).is_some());
                return Some((TypeName { name, pointers }, is_certain));
            }
        }
    }

    /// `name`, `::name`, `ns::name` or `Template<int>::name`.
    fn path(&mut self) -> Option<String> {
        let start = self.scanner.offset();
        self.scanner.eat("::");
        loop {
            self.scanner.word()?;
            let rest = self.scanner.rest();
            let arguments = rest.find(">::").map(|end| &rest[..=end]).filter(|arguments| {
                let is_balanced = arguments.matches('<').count() == arguments.matches('>').count();
                arguments.starts_with('<') && is_balanced && !arguments.contains(['&', '|', '?', '='])
            });
            if let Some(arguments) = arguments {
                self.scanner.take(arguments.len());
            }
            if !self.scanner.eat("::") {
                return Some(self.scanner.since(start).into());
            }
        }
    }

    fn postfix(&mut self) -> Parsed {
        let mut operand = self.primary()?;
        loop {
            operand = if self.scanner.eat("[") {
                let index = self.expression()?;
                self.scanner.require("]")?;
                Ast::Index(Box::new([operand, index]))
            } else if !self.scanner.rest().starts_with("..") && (self.scanner.eat(".") || self.scanner.eat("->")) {
                let name = match self.scanner.take_while(is_word_char) {
                    "" => return Err(self.scanner.expected("the name of a member")),
                    "len" if self.scanner.eat("()") => "length".into(),
                    "size" | "length" if self.scanner.eat("()") => SIZE_OF_CONTAINER.into(),
                    index if index.starts_with(|c: char| c.is_ascii_digit()) => format!("__{index}"),
                    name => name.into(),
                };
                Ast::Member(Box::new(operand), name)
            } else if self.scanner.rest().starts_with('(') {
                return Err(self
                    .scanner
                    .error_at(&self.scanner.rest()[..1], "an expression cannot call functions".into()));
            } else {
                return Ok(operand);
            };
            self.scanner.deepen()?;
        }
    }

    fn enclosed(&mut self, open: &str, close: &str) -> Parsed {
        self.scanner.require(open)?;
        let inner = self.expression()?;
        self.scanner.require(close).map(|()| inner)
    }

    fn primary(&mut self) -> Parsed {
        let rest = self.scanner.rest();
        if rest.trim_prefix('.').starts_with(|c: char| c.is_ascii_digit()) {
            return literal::number(self.scanner, self.dialect).map(Ast::Literal);
        }
        if rest.starts_with('(') {
            return self.enclosed("(", ")");
        }
        if self.scanner.eat("{") {
            return self.recurrence();
        }
        let is_byte = rest.starts_with("b'");
        if is_byte {
            self.scanner.take(1);
        }
        if let Some(text) = self.scanner.quoted('\'') {
            let value =
                literal::character(text).ok_or_else(|| self.scanner.error_at(text, "expected one character".into()))?;
            let byte = Literal::Integer { value: value.into(), kind: Kind::U8, has_suffix: true };
            return Ok(Ast::Literal(if is_byte { byte } else { Literal::Char(value) }));
        }
        let missing = self.scanner.clone();
        let name = self.path().ok_or_else(|| missing.expected("an expression"))?;
        self.named(name)
    }

    fn recurrence(&mut self) -> Parsed {
        let mut terms = vec![self.expression()?];
        while terms.len() < 2 || !self.scanner.eat("}") {
            for token in [",", "+", ","] {
                self.scanner.require(token)?;
            }
            terms.push(self.expression()?);
        }
        let mut line = None;
        while let Some((tag, _)) = self.scanner.rest().strip_prefix('<').and_then(|rest| rest.split_once('>')) {
            match tag.parse() {
                Ok(number) => line = Some(number),
                // LLVM prints whether it may wrap, which here it always does.
                Err(_) if ["nuw", "nsw", "nw"].contains(&tag) => {}
                Err(_) if tag.starts_with('%') => {
                    return Err(self.scanner.error_at(tag, "name the loop by its source line, as in <12>".into()));
                }
                Err(_) => break,
            }
            self.scanner.take(tag.len() + 2);
        }
        Ok(Ast::Recurrence { terms, line })
    }

    fn named(&mut self, name: String) -> Parsed {
        Ok(match name.as_str() {
            "true" | "false" => Ast::Literal(Literal::Bool(name == "true")),
            "NULL" | "nullptr" => Ast::Literal(Literal::Integer { value: 0, kind: Kind::U64, has_suffix: true }),
            "min" | "max" if self.scanner.rest().starts_with('(') => {
                let operands = [self.enclosed("(", ",")?, self.enclosed("", ")")?];
                Ast::Binary(if name == "min" { Binary::Min } else { Binary::Max }, Box::new(operands))
            }
            "static_cast" if self.scanner.eat("<") => {
                let (ty, _) = self.type_name().ok_or_else(|| self.scanner.expected("a type"))?;
                self.scanner.require(">")?;
                Ast::Cast(ty, Box::new(self.enclosed("(", ")")?))
            }
            "if" if self.dialect == Dialect::Rust => {
                let (condition, yes) = (self.expression()?, self.enclosed("{", "}")?);
                self.scanner.require("else")?;
                let no = if self.scanner.rest().starts_with('{') { self.enclosed("{", "}")? } else { self.unary()? };
                Ast::Conditional(Box::new([condition, yes, no]))
            }
            _ => limit_constant(&name).unwrap_or(Ast::Name(name)),
        })
    }
}

/// Rust's `u64::MAX` and its like, which are in no debug info.
fn limit_constant(name: &str) -> Option<Ast> {
    let (ty, limit) = name.split_once("::")?;
    let kind = Kind::named(ty).filter(|kind| !kind.is_float())?;
    let max = crate::number::low_bits(kind.bits()) >> u32::from(kind.is_signed());
    let value = [("MAX", max), ("MIN", !max)].into_iter().find(|(known, _)| *known == limit)?.1;
    Some(Ast::Literal(Literal::Integer { value, kind, has_suffix: true }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, dialect: Dialect) -> Parsed {
        let mut scanner = Scanner::new(text);
        let ast = Parser { scanner: &mut scanner, dialect, types: &["T".into()] }.expression()?;
        scanner.finish("an operator").map(|()| ast)
    }

    /// Writes a tree in prefix form, so that its grouping shows.
    fn outline(ast: &Ast) -> String {
        let head = match ast {
            Ast::Name(name) => return name.clone(),
            Ast::Literal(Literal::Integer { value, kind, .. }) => return format!("{value}{kind}"),
            Ast::Binary(Binary::Arithmetic(operation), _) => operation.symbol().into(),
            Ast::Binary(Binary::Compare(comparison), _) => comparison.symbol().into(),
            Ast::Unary(operator, _) => format!("{operator:?}"),
            Ast::Cast(ty, _) => format!("{}{}", ty.name, "*".repeat(ty.pointers)),
            Ast::Member(_, name) => format!(".{name}"),
            Ast::Recurrence { line, .. } => format!("{line:?}"),
            other => panic!("no test has {other:?}"),
        };
        format!("({head} {})", ast.children().iter().map(outline).collect::<Vec<_>>().join(" "))
    }

    fn c(text: &str) -> String {
        outline(&parse(text, Dialect::C).unwrap())
    }

    fn rust(text: &str) -> String {
        outline(&parse(text, Dialect::Rust).unwrap())
    }

    #[test]
    fn each_dialect_has_its_own_precedence() {
        assert_eq!(c("a - b - c * d"), "(- (- a b) (* c d))");
        assert_eq!(c("a & b == c"), "(& a (== b c))");
        assert_eq!(rust("a & b == c"), "(== (& a b) c)");
        assert_eq!(rust("-t.0 as u8"), "(u8 (Negate (.__0 t)))");
    }

    #[test]
    fn a_name_in_parentheses_is_a_cast_only_if_it_must_be() {
        assert_eq!(c("(a) - b"), "(- a b)");
        assert_eq!(c("(T) - b"), "(T (Negate b))");
        assert_eq!(c("(a) b"), "(a b)");
        assert_eq!(c("(unsigned char *) p->next"), "(unsigned char* (.next p))");
    }

    #[test]
    fn an_integer_takes_the_first_type_that_holds_it() {
        assert_eq!(c("2147483648"), "2147483648i64");
        assert_eq!(c("0x80000000"), "2147483648u32");
        assert_eq!(c("010"), "8i32");
        assert_eq!(rust("010"), "10i32");
        assert_eq!(rust("b'a'"), "97u8");
    }

    #[test]
    fn a_recurrence_may_name_its_loop() {
        assert_eq!(c("{a,+,b}<nsw><12>"), "(Some(12) a b)");
    }

    #[test]
    fn a_mistake_has_its_place() {
        let error = parse("a + f(1)", Dialect::C).unwrap_err();
        assert_eq!(error.message, "an expression cannot call functions");
        assert_eq!(error.span, 5..6);
    }
}
