//! Adding to IR the tests that end a call as soon as it would make poison, or do what is undefined. The whole call is then
//! dropped, since passes reason backwards. AddressSanitizer's pass adds the tests of bounds.

use super::text::{Definition, Instruction, Signature, integer_width, scalar_width, typed};

/// The functions of the runtime that the tests call.
pub const DECLARATIONS: &str = "declare void @dwcheck_require(i1 zeroext)\ndeclare void @dwcheck_within(ptr, ptr)\n\
    declare void @dwcheck_unset(ptr, i64)\ndeclare void @dwcheck_require_set(ptr, i64)\ndeclare void @dwcheck_log(i64, i64)";
/// No index of an object that we make needs more bits.
const INDEX_BITS: u32 = 20;

#[derive(Clone, Copy)]
pub struct Uses {
    /// Whether any function of the module has one, since it may pass it on.
    stack_slots: bool,
    /// Whether this function loads or stores.
    memory: bool,
}

impl Uses {
    pub fn of(definition: &Definition, stack_slots: bool) -> Self {
        Self { stack_slots, memory: definition.has("load") || definition.has("store") }
    }
}

/// Writes instructions whose results have names that no others have.
#[derive(Default)]
pub struct Writer {
    pub lines: Vec<String>,
    names_made: usize,
}

impl Writer {
    pub fn value(&mut self, instruction: String) -> String {
        self.names_made += 1;
        self.lines.push(format!("  %dwcheck.{} = {instruction}", self.names_made));
        format!("%dwcheck.{}", self.names_made)
    }

    pub fn call(&mut self, function: &str, arguments: String) {
        self.lines.push(format!("  call void @dwcheck_{function}({arguments})"));
    }

    fn require(&mut self, predicate: &str, ty: &str, left: &str, right: &str) {
        let holds = self.value(format!("icmp {predicate} {ty} {left}, {right}"));
        self.call("require", format!("i1 zeroext {holds}"));
    }

    /// Each extension, with the flag that promises that it loses nothing.
    fn extensions(instruction: &Instruction<'_>) -> impl Iterator<Item = &'static str> {
        [("nsw", "sext"), ("nuw", "zext")]
            .into_iter()
            .filter(|(flag, _)| instruction.has(flag))
            .map(|(_, extension)| extension)
    }

    fn test_arithmetic(&mut self, instruction: &Instruction<'_>) {
        let (opcode, (ty, left), right) = (instruction.opcode, typed(instruction.operand(0)), instruction.operand(1));
        let width = integer_width(ty).unwrap_or(0);
        let (wide, lowest) = (format!("i{}", 2 * width), (i128::MIN >> (128 - width.max(1))).to_string());
        match opcode {
            "shl" | "lshr" | "ashr" => self.require("ule", ty, right, &(width - 1).to_string()),
            "udiv" | "urem" => self.require("ne", ty, right, "0"),
            "sdiv" | "srem" => {
                self.require("ne", ty, right, "0");
                let from_lowest = self.value(format!("xor {ty} {left}, {lowest}"));
                let from_minus_one = self.value(format!("xor {ty} {right}, -1"));
                let either = self.value(format!("or {ty} {from_lowest}, {from_minus_one}"));
                self.require("ne", ty, &either, "0");
            }
            _ => {}
        }
        for extension in Self::extensions(instruction) {
            let right_extension = if opcode == "shl" { "zext" } else { extension };
            let wide_left = self.value(format!("{extension} {ty} {left} to {wide}"));
            let wide_right = self.value(format!("{right_extension} {ty} {right} to {wide}"));
            let exact = self.value(format!("{opcode} {wide} {wide_left}, {wide_right}"));
            let wrapped = self.value(format!("{opcode} {ty} {left}, {right}"));
            let extended = self.value(format!("{extension} {ty} {wrapped} to {wide}"));
            self.require("eq", &wide, &exact, &extended);
        }
        if instruction.has("exact") {
            let result = self.value(format!("{opcode} {ty} {left}, {right}"));
            let undone =
                self.value(format!("{} {ty} {result}, {right}", if opcode.ends_with("div") { "mul" } else { "shl" }));
            self.require("eq", ty, &undone, left);
        } else if instruction.has("disjoint") {
            let common = self.value(format!("and {ty} {left}, {right}"));
            self.require("eq", ty, &common, "0");
        } else if instruction.has("samesign") && ty != "ptr" {
            let signs = self.value(format!("xor {ty} {left}, {right}"));
            self.require("sge", ty, &signs, "0");
        }
    }

    /// The sign and payload of a NaN are not defined, so none may get to where its bits are looked at.
    fn require_no_nan(&mut self, (ty, value): (&str, &str)) {
        if ["float", "double"].contains(&ty) {
            let holds = self.value(format!("fcmp ord {ty} {value}, 0.0"));
            self.call("require", format!("i1 zeroext {holds}"));
        }
    }

    fn test_conversion(&mut self, instruction: &Instruction<'_>) {
        let Some((operand, to)) = instruction.operand(0).rsplit_once(" to ") else { return };
        let (ty, value) = typed(operand);
        if instruction.opcode == "bitcast" {
            self.require_no_nan((ty, value));
        } else if instruction.has("nneg") {
            self.require("sge", ty, value, "0");
        }
        for extension in Self::extensions(instruction) {
            let cut = self.value(format!("trunc {operand} to {to}"));
            let extended = self.value(format!("{extension} {to} {cut} to {ty}"));
            self.require("eq", ty, &extended, value);
        }
        if let ("fptosi" | "fptoui", Some(width)) = (instruction.opcode, integer_width(to)) {
            let limit = 2_f64.powi(width as i32 - i32::from(instruction.opcode == "fptosi")).min(2_f64.powi(127));
            let lowest = if instruction.opcode == "fptosi" { -limit } else { -1.0 };
            for (predicate, bound) in [("ogt", lowest), ("olt", limit)] {
                let holds = self.value(format!("fcmp {predicate} {operand}, 0x{:016X}", bound.to_bits()));
                self.call("require", format!("i1 zeroext {holds}"));
            }
        }
    }

    fn test_access(&mut self, instruction: &Instruction<'_>, has_allocas: bool) {
        let pointer = instruction.operand(1);
        if instruction.opcode == "store" {
            self.require_no_nan(typed(instruction.operand(0)));
        }
        if let Some(alignment) = instruction.operand(2).strip_prefix("align ").and_then(|text| text.parse::<u64>().ok())
        {
            let address = self.value(format!("ptrtoint {pointer} to i64"));
            let low_bits = self.value(format!("and i64 {address}, {}", alignment - 1));
            self.require("eq", "i64", &low_bits, "0");
        }
        if let ("load", true, Some(width)) = (instruction.opcode, has_allocas, scalar_width(instruction.operand(0))) {
            self.call("require_set", format!("{pointer}, i64 {}", width / 8));
        }
    }

    fn test_address(&mut self, instruction: &Instruction<'_>) {
        for (ty, index) in instruction.operands.iter().skip(2).map(|operand| typed(operand)) {
            if integer_width(ty).is_some_and(|width| width > INDEX_BITS) {
                self.require("slt", ty, index, &(1 << (INDEX_BITS - 1)).to_string());
                self.require("sgt", ty, index, &(-1 << (INDEX_BITS - 1)).to_string());
            }
            if instruction.has("nuw") {
                self.require("sge", ty, index, "0");
            }
        }
        // Each step of the way has to stay within the object.
        for count in 3..=instruction.operands.len() {
            let reached = self.value(format!("getelementptr {}", instruction.operands[..count].join(", ")));
            self.call("within", format!("{}, ptr {reached}", instruction.operand(1)));
        }
    }

    fn test_intrinsic(&mut self, callee: &Signature<'_>) {
        let argument = |index: usize| {
            callee
                .parameters
                .get(index)
                .map_or(("", ""), |text| (typed(text).0, text.rsplit(' ').next().unwrap_or_default()))
        };
        let ((ty, value), is_poison_at_edge) = (argument(0), argument(1).1 == "true");
        match callee.name.split('.').nth(1) {
            Some("assume") => self.call("require", format!("i1 zeroext {value}")),
            Some("copysign") => self.require_no_nan(argument(1)),
            Some("ctlz" | "cttz") if is_poison_at_edge => self.require("ne", ty, value, "0"),
            Some("abs") if is_poison_at_edge => {
                self.require("ne", ty, value, &(i128::MIN >> (128 - integer_width(ty).unwrap_or(1))).to_string());
            }
            _ => {}
        }
    }

    /// Writes an instruction's line, with its tests. `definition` is its function.
    pub fn add_tested(&mut self, line: &str, definition: &Definition, uses: Uses) {
        let Some(instruction) = Instruction::parse(line) else { return self.lines.push(line.into()) };
        let callee = Signature::parse(instruction.rest)
            .filter(|callee| instruction.opcode == "call" && callee.name.starts_with("llvm."));
        match instruction.opcode {
            "add" | "sub" | "mul" | "shl" | "lshr" | "ashr" | "udiv" | "sdiv" | "urem" | "srem" | "or" | "icmp" => {
                self.test_arithmetic(&instruction)
            }
            "trunc" | "zext" | "bitcast" | "uitofp" | "fptosi" | "fptoui" => self.test_conversion(&instruction),
            "load" | "store" => self.test_access(&instruction, uses.stack_slots),
            // An address may leave its object, unless a flag forbids that or it is used.
            "getelementptr" if !instruction.flags.is_empty() || uses.memory => self.test_address(&instruction),
            "unreachable" => self.call("require", "i1 zeroext false".into()),
            _ => callee.iter().for_each(|callee| self.test_intrinsic(callee)),
        }
        // A slot has no value when it is made, nor when its life starts or ends.
        let marked = callee
            .filter(|callee| callee.name.starts_with("llvm.lifetime"))
            .and_then(|callee| callee.parameters.last()?.rsplit(' ').next());
        if marked.is_none() {
            self.lines.push(line.into());
        }
        let slot = if instruction.opcode == "alloca" { instruction.result } else { marked };
        if let Some(alloca) =
            slot.and_then(|slot| definition.instructions().find(|it| it.opcode == "alloca" && it.result == Some(slot)))
        {
            let size = format!("ptrtoint (ptr getelementptr ({}, ptr null, i32 1) to i64)", alloca.operand(0));
            self.call("unset", format!("ptr {}, i64 {size}", slot.unwrap_or_default()));
        }
    }
}
