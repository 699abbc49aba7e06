//! A function's machine code: decoded by iced for its effects, and by Capstone for people.

use std::collections::BTreeMap;

use capstone::arch::BuildsCapstone;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::Program;
use super::function::Function;
use super::producer::allows_loose_rounding;
use crate::addr::{AddrRange, FileAddr};
use crate::x86::{MAX_INSTRUCTION_SIZE, branch_target};

impl<'a> Function<'a> {
    /// Whether there are signs that the compiler has fused, reordered or widened floating-point operations.
    pub fn rounds_loosely(&'a self) -> bool {
        allows_loose_rounding(self.unit().producer.options())
            || self.instructions().iter().any(|found| found.cpuid_features().contains(&iced_x86::CpuidFeature::FMA))
    }

    /// The instructions that can be reached, in order. Following control flow, and not sweeping, leaves out padding
    /// and any data that inline assembly has put among the code.
    pub fn instructions(&'a self) -> Vec<Instruction> {
        let program = self.unit().program;
        let code: Vec<_> = self.ranges.iter().map(|&range| (range, program.elf.bytes_in(range))).collect();
        let pads = self.ranges.iter().flat_map(|range| program.call_frames().landing_pads(range.start));
        let starts = self.ranges.iter().map(|range| range.start).chain([self.entry]);
        let mut pending: Vec<FileAddr> = starts.chain(self.row_addresses()).chain(pads).collect();
        let mut found = BTreeMap::new();
        while let Some(address) = pending.pop() {
            let Some((range, bytes)) = code.iter().find(|(range, _)| range.contains(address)) else { continue };
            let bytes = bytes.get((address.0 - range.start.0) as usize..).unwrap_or_default();
            for instruction in Decoder::with_ip(64, bytes, address.0, DecoderOptions::NONE) {
                if instruction.is_invalid() || found.insert(instruction.ip(), instruction).is_some() {
                    break;
                }
                let inner =
                    branch_target(&instruction).filter(|target| self.contains(*target) && *target != self.entry);
                pending.extend(inner);
                match instruction.flow_control() {
                    FlowControl::UnconditionalBranch
                    | FlowControl::IndirectBranch
                    | FlowControl::Return
                    | FlowControl::Exception => break,
                    // A call into the function itself is a way to get the address of what follows it.
                    FlowControl::Call if inner.is_some() && !program.elf.is_object_file() => break,
                    _ => {}
                }
            }
        }
        let mut end = 0;
        // A damaged line table can point into an instruction, where a breakpoint would change the program.
        let mut instructions = Vec::new();
        for instruction in found.into_values() {
            if instruction.ip() >= end {
                end = instruction.next_ip();
                instructions.push(instruction);
            }
        }
        instructions
    }
}

impl<'a> Program<'a> {
    fn instruction_bytes(&self, address: FileAddr) -> &'a [u8] {
        self.elf.bytes_in(AddrRange::sized(address.0, MAX_INSTRUCTION_SIZE as u64))
    }

    pub fn instruction_at(&self, address: FileAddr) -> Instruction {
        Decoder::with_ip(64, self.instruction_bytes(address), address.0, DecoderOptions::NONE).decode()
    }

    /// The symbol that a call or a jump goes to, through the PLT or the GOT if need be.
    pub fn callee_symbol(&self, call: &Instruction) -> Option<&'a str> {
        let through_slot = |jump: &Instruction| {
            let is_indirect = jump.is_jmp_near_indirect() || jump.is_call_near_indirect();
            if !is_indirect || !jump.is_ip_rel_memory_operand() {
                return None;
            }
            self.elf.symbol_in_slot(FileAddr(jump.ip_rel_memory_address()))
        };
        let Some(target) = branch_target(call) else { return through_slot(call) };
        let first = self.instruction_at(target);
        let is_marker = first.code() == iced_x86::Code::Endbr64;
        let stub = if is_marker { self.instruction_at(FileAddr(first.next_ip())) } else { first };
        self.elf.symbol_at(target).or_else(|| through_slot(&stub))
    }

    /// The instruction at an address in Intel syntax, with the name of what it calls.
    pub fn disassemble(&'a self, address: FileAddr) -> String {
        thread_local! {
            static CAPSTONE: Option<capstone::Capstone> =
                capstone::Capstone::new().x86().mode(capstone::arch::x86::ArchMode::Mode64).build().ok();
        }
        let text = CAPSTONE.with(|capstone| {
            let decoded = capstone.as_ref()?.disasm_count(self.instruction_bytes(address), address.0, 1).ok()?;
            let first = decoded.first()?;
            Some(format!("{} {}", first.mnemonic()?, first.op_str()?).trim_end().replace(" ptr ", " "))
        });
        let text = text.unwrap_or_else(|| "(unknown instruction)".into());
        // In an object file the target is not filled in yet.
        if !self.elf.is_object_file()
            && let Some(target) = branch_target(&self.instruction_at(address))
            && let Some(name) = self.symbol_at(target)
        {
            return format!("{text} <{name}>");
        }
        text
    }
}
