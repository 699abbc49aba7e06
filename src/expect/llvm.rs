//! LLVM's debug values, pasted from IR or MIR. They become ordinary expressions for the one evaluator, which already
//! gives an untyped constant the other operand's type.

use gimli::constants as dw;

use crate::eval::interpreter::{Listener, Stack};
use crate::eval::{Absence, Failure};
use crate::expr::Expr;
use crate::machine::Machine;
use crate::number::{Kind, Number, low_bits};
use crate::program::assemble::Assembled;
use crate::program::ops::{BaseType, Expression, Op, OpKind};
use crate::syntax::{Scanner, SyntaxError, is_word_char, split_top_level};
use crate::x86::Reg;

/// What may stand before the first operand.
const HEADS: [&str; 6] =
    ["#dbg_value", "#dbg_declare", "@llvm.dbg.value", "@llvm.dbg.declare", "DBG_VALUE_LIST", "DBG_VALUE"];

#[derive(Clone, Debug)]
pub enum LlvmOperand {
    /// A source expression, with the IR type that was written before it.
    Source(Expr, Option<Kind>),
    Constant(Number),
    /// A machine register, and how many of its bits.
    Register(Reg, u8),
    /// `poison`, `undef` or `$noreg`.
    Dead,
}

#[derive(Clone, Debug)]
enum Step {
    Argument(usize),
    Convert(Kind),
    /// The first operand's register, as it was on entry.
    OnEntry(Reg),
    Dwarf(Assembled),
}

#[derive(Clone, Debug)]
pub struct DebugValue {
    pub operands: Vec<LlvmOperand>,
    steps: Vec<Step>,
    is_indirect: bool,
    /// The offset and size in bits of the part of the variable that it describes.
    pub fragment: Option<(u64, u32)>,
}

/// The text inside the parentheses that follow `head`.
fn inside<'t>(text: &'t str, head: &str) -> Option<&'t str> {
    let rest = text.strip_prefix(head)?.trim_start().strip_prefix('(')?;
    let mut depth = 1;
    let end = rest.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    })?;
    Some(&rest[..end])
}

impl LlvmOperand {
    /// The value of any operand but a source expression.
    pub fn fixed_value(&self, machine: &dyn Machine) -> Result<Number, Failure> {
        match *self {
            Self::Constant(value) => Ok(value),
            Self::Register(reg, bits) => {
                Ok(Number::generic(machine.word(reg).ok_or(Absence::Register(reg))? & low_bits(bits.into()) as u64))
            }
            Self::Source(..) | Self::Dead => Err(Absence::NoLocation.into()),
        }
    }

    fn read(scanner: &Scanner<'_>, text: &str) -> Result<Self, SyntaxError> {
        let text =
            ["debug-use ", "renamable ", "killed "].iter().fold(text, |text, word| text.trim_start_matches(word));
        let typed = text.split_once(' ').and_then(|(ty, value)| {
            let is_ir_number = (ty.starts_with('i') && ty != "int") || ["float", "double"].contains(&ty);
            let kind = if ty == "ptr" || ty.ends_with('*') {
                Kind::U64
            } else if is_ir_number {
                Kind::named(ty)?
            } else {
                return None;
            };
            Some((kind, value.trim_start()))
        });
        let (kind, value) = (typed.map(|(kind, _)| kind), typed.map_or(text, |(_, value)| value));
        if ["poison", "undef", "$noreg"].contains(&value) {
            return Ok(Self::Dead);
        }
        if let Some(name) = value.strip_prefix('$') {
            let (reg, bits) = Reg::named_part(name)
                .ok_or_else(|| scanner.error_at(value, format!("x86-64 has no register `{name}`")))?;
            return Ok(Self::Register(reg, bits));
        }
        let digits = [("null", "0"), ("false", "0"), ("true", "1")]
            .iter()
            .find(|(word, _)| *word == value)
            .map_or(value, |(_, digits)| digits);
        // IR spells a float that has no short decimal form as the bits of a double.
        let float_bits = || Some(Number::new(Kind::F64, Number::parse(Kind::U64, digits)?.bits()).convert(kind?));
        let constant = match kind {
            Some(Kind::Float(_)) if digits.starts_with("0x") => float_bits(),
            Some(kind) if kind.is_float() || kind.bits() > 64 => Number::parse(kind, digits),
            _ => Number::parse(Kind::Generic, digits),
        };
        match (constant, value.strip_prefix(['%', '@'])) {
            (Some(constant), _) => Ok(Self::Constant(constant)),
            (_, Some(name)) if name.starts_with(|c: char| c.is_ascii_digit()) || !name.chars().all(is_word_char) => {
                Err(scanner
                    .error_at(value, format!("`{value}` is no name in the source; write the variable that it holds")))
            }
            (_, name) => Ok(Self::Source(Expr::parse_within(scanner, name.unwrap_or(value))?, kind)),
        }
    }
}

impl DebugValue {
    pub fn is_written_in(text: &str) -> bool {
        ["!DI", "DBG_VALUE", "DBG_INSTR_REF", "#dbg_"].iter().any(|sign| text.contains(sign))
    }

    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        Self::read(&Scanner::new(text), text.trim())
    }

    /// `text` is a part of what `scanner` reads.
    pub(super) fn read(scanner: &Scanner<'_>, text: &str) -> Result<Self, SyntaxError> {
        if let Some(at) = text.find("DBG_INSTR_REF") {
            let message = "DBG_INSTR_REF names instructions that only LLVM knows; paste the DBG_VALUE_LIST that follows it after livedebugvalues";
            return Err(scanner.error_at(&text[at..], message.into()));
        }
        let (head, body) = match HEADS.iter().find_map(|head| Some((*head, &text[text.find(head)?..]))) {
            Some((head, call)) if head.starts_with("DBG") => {
                (head, call[head.len()..].split(';').next().unwrap_or_default())
            }
            Some((head, call)) => {
                (head, inside(call, head).ok_or_else(|| scanner.error_at(call, "expected `(` and `)`".into()))?)
            }
            None => ("", text),
        };
        let mut value =
            Self { operands: Vec::new(), steps: Vec::new(), is_indirect: head.ends_with("declare"), fragment: None };
        let mut operations = None;
        for (position, part) in
            split_top_level(body, ',').into_iter().map(|part| part.trim_start_matches("metadata ")).enumerate()
        {
            let is_reference =
                part.strip_prefix('!').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit() || c == '"'));
            if let Some(list) = inside(part, "!DIArgList").or_else(|| inside(part, "!DIValueList")) {
                if list.trim().is_empty() {
                    continue;
                }
                for operand in split_top_level(list, ',') {
                    value.operands.push(LlvmOperand::read(scanner, operand)?);
                }
            } else if let Some(found) = inside(part, "!DIExpression") {
                operations = Some(found);
            } else if head == "DBG_VALUE" && position == 1 {
                value.is_indirect = part == "0";
            } else if part.starts_with("!DI") {
                return Err(scanner.error_at(part, "expected `!DIArgList(...)` or `!DIExpression(...)`".into()));
            } else if !is_reference && !part.starts_with("debug-location") && !part.starts_with("!dbg") {
                value.operands.push(LlvmOperand::read(scanner, part)?);
            }
        }
        let operations =
            operations.ok_or_else(|| scanner.error_at(text, "expected a `!DIExpression(...)` in this".into()))?;
        value
            .read_steps(&mut Scanner::new(operations))
            .map_err(|error| scanner.error_at(&operations[error.span], error.message))?;
        if !value.steps.iter().any(|step| matches!(step, Step::Argument(_) | Step::OnEntry(_))) {
            match value.operands.len() {
                0 => {}
                1 => value.steps.insert(0, Step::Argument(0)),
                _ => {
                    return Err(
                        scanner.error_at(operations, "with several operands, push each with DW_OP_LLVM_arg".into())
                    );
                }
            }
        }
        Ok(value)
    }

    fn read_steps(&mut self, scanner: &mut Scanner<'_>) -> Result<(), SyntaxError> {
        let number = |scanner: &mut Scanner<'_>, range: std::ops::Range<i128>, what: &str| {
            scanner.require(",")?;
            let before = scanner.clone();
            Some(scanner.integer(64)?).filter(|value| range.contains(value)).ok_or_else(|| before.expected(what))
        };
        while !scanner.rest().is_empty() {
            if scanner.eat("DW_OP_LLVM_arg") {
                let count = self.operands.len();
                let index = number(scanner, 0..count as i128, &format!("the number of one of the {count} operands"))?;
                self.steps.push(Step::Argument(index as usize));
            } else if scanner.eat("DW_OP_LLVM_convert") {
                let bits = number(scanner, 1..129, "a width of 1 to 128 bits")? as u8;
                scanner.require(",")?;
                let encodings = [("DW_ATE_signed", true), ("5", true), ("DW_ATE_unsigned", false), ("7", false)];
                let (_, signed) = encodings
                    .into_iter()
                    .find(|(name, _)| scanner.eat(name))
                    .ok_or_else(|| scanner.expected("DW_ATE_signed or DW_ATE_unsigned"))?;
                self.steps.push(Step::Convert(Kind::Int { bits, signed }));
            } else if scanner.eat("DW_OP_LLVM_fragment") {
                self.fragment = Some((
                    number(scanner, 0..1 << 40, "an offset in bits")? as u64,
                    number(scanner, 1..129, "a size of 1 to 128 bits")? as u32,
                ));
                return scanner.finish("nothing after the fragment");
            } else if let Some(&LlvmOperand::Register(reg, _)) = self.operands.first()
                && scanner.eat("DW_OP_LLVM_entry_value")
            {
                number(scanner, 1..2, "1")?;
                self.steps.pop_if(|step| matches!(step, Step::Argument(0)));
                self.steps.push(Step::OnEntry(reg));
            } else {
                self.steps.push(Step::Dwarf(Assembled::read_operation(scanner)?));
            }
            if !scanner.eat(",") {
                return scanner.finish("`,`");
            }
        }
        Ok(())
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.operands
            .iter()
            .filter_map(|operand| if let LlvmOperand::Source(expr, _) = operand { Some(expr) } else { None })
    }

    /// The location that LLVM means, to be evaluated with [`Arguments`].
    pub fn expression<'a>(&self) -> Expression<'a> {
        let op = |opcode, kind| Op { opcode, index: 0, kind };
        let mut ops: Vec<Op<'a>> = Vec::new();
        for step in &self.steps {
            match step {
                Step::Argument(number) => ops.push(op(dw::DW_OP_nop, OpKind::Argument(*number))),
                Step::Convert(kind) => ops
                    .push(op(dw::DW_OP_convert, OpKind::Convert(BaseType { kind: *kind, name: "".into(), offset: 1 }))),
                Step::OnEntry(reg) => {
                    let inner = Expression { ops: vec![op(dw::DW_OP_regx, OpKind::Register(*reg))] };
                    ops.push(op(dw::DW_OP_entry_value, OpKind::EntryValue(inner)));
                }
                Step::Dwarf(assembled) => ops.extend(assembled.decode(None).ops),
            }
        }
        // Without DW_OP_stack_value the result is an address, so a last dereference is already implied.
        match (ops.last().map(|last| last.opcode), self.is_indirect) {
            (Some(dw::DW_OP_stack_value), true) => {
                ops.insert(ops.len() - 1, op(dw::DW_OP_deref, OpKind::Deref { size: 8, ty: None, has_space: false }));
            }
            (Some(dw::DW_OP_deref), false) => drop(ops.pop()),
            (Some(dw::DW_OP_stack_value), _) | (_, true) => {}
            (last, false) if ops.len() == 1 || last == Some(dw::DW_OP_convert) => {
                ops.push(op(dw::DW_OP_stack_value, OpKind::StackValue))
            }
            _ => {}
        }
        Expression { ops }
    }
}

/// Pushes each operand when the expression asks for it, then passes the word on to another listener.
pub struct Arguments<'v, L>(pub &'v [Number], pub L);

impl<'a, L: Listener<'a>> Listener<'a> for Arguments<'_, L> {
    fn after(&mut self, op: &'a Op<'a>, stack: &mut Stack, failure: Option<Failure>) {
        if let OpKind::Argument(number) = op.kind {
            stack.extend(self.0.get(number).copied());
        }
        self.1.after(op, stack, failure);
    }
}
