//! Generating small functions of C, full of what optimizers delete and then salvage. Their behaviour is defined for all
//! arguments: arithmetic wraps in unsigned types, and divisors, shift counts and loop bounds are kept in range.

use std::fmt::Write;

use fastrand::Rng;

/// Every function needs this before it.
pub const PRELUDE: &str = "volatile long sink;\n";
const FUNCTIONS: usize = 40;
const TYPES: [&str; 10] = [
    "signed char",
    "unsigned char",
    "short",
    "unsigned short",
    "int",
    "int",
    "int",
    "unsigned",
    "long",
    "unsigned long",
];
const CONSTANTS: [&str; 14] = ["0", "1", "2", "3", "7", "8", "15", "100", "255", "4096", "65535", "-1", "-5", "-128"];

/// One external function, with the types and helpers that it alone uses.
pub struct Unit {
    /// The names of its helpers start with this, and an underscore.
    pub name: String,
    pub text: String,
}

impl Unit {
    pub fn has_function(&self, name: &str) -> bool {
        name.split('_').next() == Some(&self.name)
    }
}

pub fn units(seed: u64) -> Vec<Unit> {
    let mut random = Rng::with_seed(seed);
    let unit = |number| {
        let name = format!("f{number}");
        Unit { text: Writer::new(&name, random.fork()).external_function(), name }
    };
    (0..FUNCTIONS).map(unit).collect()
}

struct Writer<'w> {
    name: &'w str,
    random: Rng,
    /// What comes before the function: its types and its helpers.
    preamble: String,
    body: String,
    /// The integers that can be read here, and those of them that may be assigned.
    readable: Vec<String>,
    assignable: Vec<String>,
    names_made: usize,
    depth: usize,
}

impl<'w> Writer<'w> {
    fn new(name: &'w str, random: Rng) -> Self {
        let (preamble, body) = (String::new(), String::new());
        Self { name, random, preamble, body, readable: Vec::new(), assignable: Vec::new(), names_made: 0, depth: 1 }
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.usize(..choices.len())]
    }

    fn new_name(&mut self, stem: &str) -> String {
        self.names_made += 1;
        format!("{stem}{}", self.names_made)
    }

    fn line(&mut self, text: &str) {
        let _ = writeln!(self.body, "{:indent$}{text}", "", indent = 2 * self.depth);
    }

    /// The newest is read most, so that values build on each other.
    fn variable(&mut self) -> String {
        let count = self.readable.len();
        self.readable[self.random.usize(..count).max(self.random.usize(..count))].clone()
    }

    fn operand(&mut self) -> String {
        if self.random.bool() { self.variable() } else { self.pick(&CONSTANTS).into() }
    }

    fn comparison(&mut self, depth: usize) -> String {
        format!("{} {} {}", self.term(depth), self.pick(&["<", "<=", ">", ">=", "==", "!="]), self.operand())
    }

    fn term(&mut self, depth: usize) -> String {
        if depth == 0 {
            return self.variable();
        }
        let (left, right) = (self.term(depth - 1), self.operand());
        let (wrapping, count) = (self.pick(&["unsigned", "unsigned long"]), self.random.u32(1..8));
        match self.random.u8(..22) {
            0..2 => format!("({})", self.comparison(depth - 1)),
            2..5 => format!("({left} {} {right})", self.pick(&["&", "&", "|", "^"])),
            5 => format!("({left} {} {})", self.pick(&["/", "%"]), self.pick(&["2", "3", "4", "10", "16"])),
            6 => format!("({left} {} (({right} & 15) + 1))", self.pick(&["/", "%"])),
            7 => format!("({left} >> {count})"),
            8 => format!("(({wrapping}){left} {} ({right} & 31))", self.pick(&["<<", ">>"])),
            9..12 => format!("(({wrapping}){left} {} {right})", self.pick(&["+", "-", "*"])),
            12..14 => format!("((short){left} {} (signed char){right})", self.pick(&["+", "-", "*"])),
            14..16 => format!("({}){left}", self.pick(&TYPES)),
            16 => format!("({}({wrapping}){left})", self.pick(&["~", "-", "!"])),
            17 => format!("({} ? {left} : {right})", self.comparison(0)),
            18 => format!("({} {} {})", self.comparison(0), self.pick(&["&&", "||"]), self.comparison(0)),
            19 => format!("__builtin_{}((short){left})", self.pick(&["abs", "popcount", "bswap16", "bswap32"])),
            20 => format!("(({wrapping}){left} << {count})"),
            _ => format!("(long)((__int128){left} * (int){right} >> {})", self.pick(&["1", "32", "64"])),
        }
    }

    fn expression(&mut self) -> String {
        let depth = self.random.usize(1..=4).div_ceil(3);
        self.term(depth)
    }

    fn declare(&mut self, value: &str) -> String {
        let (name, ty) = (self.new_name("v"), if self.random.u8(..12) == 0 { "_Bool" } else { self.pick(&TYPES) });
        self.line(&format!("{ty} {name} = {value};"));
        self.readable.push(name.clone());
        self.assignable.push(name.clone());
        name
    }

    fn assign(&mut self) {
        let value = self.expression();
        match self.random.choice(&self.assignable) {
            Some(name) => self.line(&format!("{name} = {value};")),
            None => drop(self.declare(&value)),
        }
    }

    /// Writes a block's opening line, with these variables in scope, its statements, and its closing line.
    fn block(&mut self, opening: &str, own: &[String], closing: &str) {
        let outer = (self.readable.len(), self.assignable.len());
        self.line(opening);
        self.readable.extend_from_slice(own);
        self.depth += 1;
        for _ in 0..self.random.usize(1..4) {
            self.statement();
        }
        self.depth -= 1;
        self.readable.truncate(outer.0);
        self.assignable.truncate(outer.1);
        self.line(closing);
    }

    fn repetition(&mut self) {
        let (counter, ty, step) = (self.new_name("i"), self.pick(&TYPES), self.pick(&["1", "1", "2", "3", "4"]));
        let bound = if self.random.bool() {
            format!("({} & 15)", self.variable())
        } else {
            self.pick(&["2", "4", "9", "32"]).into()
        };
        let own = [counter.clone()];
        match self.random.u8(..6) {
            0 | 1 => {
                self.block(&format!("for ({ty} {counter} = 0; {counter} < {bound}; {counter} += {step}) {{"), &own, "}")
            }
            2 => self.block(&format!("for ({ty} {counter} = {bound}; {counter} > 0; {counter}--) {{"), &own, "}"),
            3 => self.block(
                &format!("for (int {counter} = -{step}; {counter} < (int){bound}; {counter}++) {{"),
                &own,
                "}",
            ),
            4 => {
                self.line(&format!("{ty} {counter} = {bound} + 1;"));
                self.block("do {", &own, &format!("}} while (--{counter});"));
            }
            _ => {
                let table = self.new_name(&format!("{}_table", self.name));
                let _ = writeln!(self.preamble, "{ty} {table}[132] = {{3, 1, 4, 1, 5, 9, 2, 6}};");
                let opening = format!("for (int {counter} = 0; {counter} < (int){bound}; {counter}++) {{");
                let element = format!("{table}[{step} * {counter}]");
                self.assignable.push(element.clone());
                self.block(&opening, &[counter, element], "}");
                self.assignable.pop();
            }
        }
    }

    fn aggregate(&mut self) {
        let name = self.new_name("s");
        let members = match self.random.u8(..3) {
            0 => "int x : 5; unsigned y : 9;".into(),
            _ => format!("{} x; {} y;", self.pick(&TYPES), self.pick(&TYPES)),
        };
        let (first, second) = (self.expression(), self.operand());
        self.line(&format!("struct {{ {members} }} {name} = {{{first}, {second}}};"));
        for member in ["x", "y"] {
            self.readable.push(format!("{name}.{member}"));
            self.assignable.push(format!("{name}.{member}"));
        }
    }

    fn inlined_call(&mut self) {
        let name = self.new_name(&format!("{}_helper", self.name));
        let mut helper = Writer { depth: 1, ..Writer::new(&name, self.random.fork()) };
        let text = helper.function("static", 2, 1..3);
        self.preamble += &text;
        let (first, second) = (self.expression(), self.operand());
        self.declare(&format!("{name}({first}, {second})"));
    }

    fn statement(&mut self) {
        let may_nest = self.depth < 3;
        match self.random.u8(..20) {
            0..3 => self.assign(),
            3..7 => {
                let value = if self.random.bool() { self.variable() } else { self.expression() };
                self.line(&format!("sink = {value};"));
            }
            7 | 8 if may_nest => {
                let opening = format!("if ({}) {{", self.comparison(0));
                self.block(&opening, &[], "}");
                if self.random.bool() {
                    self.block("else {", &[], "}");
                }
            }
            9 | 10 if may_nest => self.repetition(),
            11 => self.aggregate(),
            12 if !self.name.contains('_') => self.inlined_call(),
            13 => {
                let (name, ty) = (self.new_name("r"), self.pick(&["float", "double"]));
                let (value, operator) = (self.variable(), self.pick(&["*", "+", "/"]));
                self.line(&format!("{ty} {name} = (short){value} {operator} 2.5f;"));
                self.readable.push(format!("(int){name}"));
            }
            _ => {
                let value = self.expression();
                self.declare(&value);
            }
        }
    }

    fn function(&mut self, linkage: &str, parameter_count: usize, statements: std::ops::Range<usize>) -> String {
        let mut parameters = Vec::new();
        for name in ["a", "b", "c"].into_iter().take(parameter_count) {
            parameters.push(format!("{} {name}", self.pick(&TYPES)));
            self.readable.push(name.into());
        }
        for _ in 0..self.random.usize(statements) {
            self.statement();
        }
        // A stop after the last declaration shows them all, with a parameter still at hand.
        if self.random.u8(..4) > 0 {
            self.line("sink = a;");
        }
        let (result, ty) = (self.expression(), self.pick(&TYPES));
        format!(
            "{}{linkage} {ty} {}({}) {{\n{}  return {result};\n}}\n",
            self.preamble,
            self.name,
            parameters.join(", "),
            self.body
        )
    }

    fn external_function(mut self) -> String {
        let count = self.random.usize(1..=3);
        self.function("extern", count, 3..8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_always_gives_the_same_functions_and_another_gives_others() {
        let texts = |seed| units(seed).into_iter().map(|unit| unit.text).collect::<Vec<_>>();
        assert_eq!(texts(7), texts(7));
        assert!(texts(7).iter().zip(texts(8)).all(|(one, other)| *one != other));
    }

    #[test]
    fn a_helper_belongs_to_its_own_unit() {
        let units = units(1);
        assert!(units[1].has_function("f1_helper2") && !units[1].has_function("f12"));
    }
}
