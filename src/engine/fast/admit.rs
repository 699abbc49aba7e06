//! Which instructions may run inside our process. An admitted one cannot branch, enter the kernel, or touch any memory
//! but its one explicit operand, and of our state it uses only registers that generated code may change.

use iced_x86::{
    CpuidFeature, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, RflagsBits,
};

use crate::x86::vectors::uses_mxcsr;
use crate::x86::{Reg, general_register, uses_x87};

/// The largest memory operand, a `zmm` register's.
pub(super) const MAX_OPERAND_SIZE: usize = 64;

pub(super) const STATUS_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;

/// The instruction sets that are admitted: those that only compute, and that this processor has.
#[derive(Clone, Debug)]
pub struct Features(Vec<CpuidFeature>);

macro_rules! detected {
    ($($feature:ident $name:tt),*) => { [$((CpuidFeature::$feature, is_x86_feature_detected!($name))),*] };
}

impl Features {
    pub fn detect() -> Self {
        use CpuidFeature::*;
        let baseline = [INTEL8086, INTEL186, INTEL386, INTEL486, X64, CMOV, CX8, FPU, FPU287, FPU387, SSE, SSE2];
        let optional = detected!(
            SSE3 "sse3", SSSE3 "ssse3", SSE4_1 "sse4.1", SSE4_2 "sse4.2", POPCNT "popcnt", LZCNT "lzcnt", BMI1 "bmi1",
            BMI2 "bmi2", ADX "adx", MOVBE "movbe", CMPXCHG16B "cmpxchg16b", AES "aes", PCLMULQDQ "pclmulqdq", SHA "sha",
            AVX "avx", AVX2 "avx2", FMA "fma", F16C "f16c", VAES "vaes", VPCLMULQDQ "vpclmulqdq", GFNI "gfni",
            AVX512F "avx512f", AVX512VL "avx512vl", AVX512BW "avx512bw", AVX512DQ "avx512dq", AVX512CD "avx512cd",
            AVX512_VBMI "avx512vbmi", AVX512_VBMI2 "avx512vbmi2", AVX512_IFMA "avx512ifma", AVX512_VNNI "avx512vnni",
            AVX512_BITALG "avx512bitalg", AVX512_VPOPCNTDQ "avx512vpopcntdq"
        );
        Self(
            baseline
                .into_iter()
                .chain(optional.into_iter().filter(|(_, is_there)| *is_there).map(|(feature, _)| feature))
                .collect(),
        )
    }

    /// As on a processor that lacks the features whose names start with `prefix`.
    pub fn without(mut self, prefix: &str) -> Self {
        self.0.retain(|feature| !format!("{feature:?}").starts_with(prefix));
        self
    }

    pub fn has(&self, feature: CpuidFeature) -> bool {
        self.0.contains(&feature)
    }
}

/// An instruction that has passed [`admit`], which alone makes these.
pub(super) struct Admitted {
    instruction: Instruction,
    access: Option<(OpAccess, u8)>,
    precondition: Precondition,
}

/// What has to hold of the program's state, lest the instruction fault in our process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Precondition {
    None,
    /// The quotient fits. The divisor is in a register, `shift` bits up, or else in the bounce buffer.
    Division {
        bits: u8,
        is_signed: bool,
        divisor: Option<Reg>,
        shift: u8,
    },
    /// The extended state is there. The instruction runs under our own `mxcsr`, which masks every exception.
    Vectors,
    /// The instruction runs under the program's `mxcsr`, which masks every exception.
    MaskedSse,
    /// The instruction runs under the program's x87 control word, which masks every exception, and none is pending.
    MaskedX87,
}

impl Precondition {
    #[inline(always)]
    pub fn needs_extended(self) -> bool {
        !matches!(self, Self::None | Self::Division { .. })
    }
}

impl Admitted {
    pub fn precondition(&self) -> Precondition {
        self.precondition
    }
    pub fn instruction(&self) -> &Instruction {
        &self.instruction
    }

    /// How it uses its memory operand, and that operand's size.
    pub fn access(&self) -> Option<(OpAccess, u8)> {
        self.access
    }
}

/// What the general rules below would let through, and must not.
fn is_denied(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        // A register's bit number reaches beyond the operand.
        Bt | Bts | Btr | Btc => instruction.op0_kind() == OpKind::Memory && instruction.op1_kind() == OpKind::Register,
        // These can fault on their operand's value, or see where the last x87 instruction was.
        Ldmxcsr | Vldmxcsr | Fldenv | Fnstenv | Fstenv | Frstor | Fnsave | Fsave => true,
        // These address memory through fixed registers, or store only a part of their operand.
        Xlatb | Maskmovdqu | Vmaskmovdqu | Vcompressps | Vcompresspd | Vpcompressb | Vpcompressw | Vpcompressd
        | Vpcompressq => true,
        // These read the descriptor tables, and fault or are emulated by the kernel.
        Sldt | Str | Smsw | Sgdt | Sidt | Lar | Lsl | Verr | Verw | Lss | Lfs | Lgs => true,
        Vzeroall | Vzeroupper | Lea => true,
        _ => false,
    }
}

pub(super) fn admit(instruction: &Instruction, features: &Features) -> Option<Admitted> {
    const X87_FLAGS: u32 = RflagsBits::C0 | RflagsBits::C1 | RflagsBits::C2 | RflagsBits::C3;
    let is_plain = instruction.cpuid_features().iter().all(|feature| features.has(*feature))
        && instruction.flow_control() == FlowControl::Next
        && !(instruction.is_privileged() || instruction.is_stack_instruction() || instruction.is_string_instruction())
        && !(instruction.is_save_restore_instruction() || instruction.is_vsib() || is_denied(instruction))
        && (instruction.rflags_read() | instruction.rflags_modified()) & !(STATUS_FLAGS | X87_FLAGS) == 0;
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(instruction);
    let is_allowed = |register: Register| {
        // Generated code moves `zmm` and mask registers whole, which takes AVX512BW.
        let is_wide = register.is_k() || instruction.encoding() == iced_x86::EncodingKind::EVEX;
        (register.is_gpr() || register.is_vector_register() || register.is_st() || register.is_k())
            && (!is_wide || features.has(CpuidFeature::AVX512BW))
            && (instruction.encoding() == iced_x86::EncodingKind::Legacy
                || register.is_gpr()
                || features.has(CpuidFeature::AVX))
    };
    let operands =
        || (0..instruction.op_count()).map(|number| (instruction.op_kind(number), instruction.op_register(number)));
    let is_address_segment = |used: &iced_x86::UsedRegister| {
        used.register() == instruction.segment_prefix() && used.access() == OpAccess::Read
    };
    let registers_are_allowed =
        info.used_registers().iter().all(|used| is_allowed(used.register()) || is_address_segment(used))
            && operands().all(|(kind, register)| kind != OpKind::Register || is_allowed(register));
    let access = match (info.used_memory(), operands().filter(|(kind, _)| *kind == OpKind::Memory).count()) {
        ([], 0) => None,
        ([used], 1) if (1..=MAX_OPERAND_SIZE).contains(&used.memory_size().size()) => {
            Some((used.access(), used.memory_size().size() as u8))
        }
        _ => return None,
    };
    if !is_plain || !registers_are_allowed {
        return None;
    }
    let has_vectors =
        info.used_registers().iter().any(|used| used.register().is_vector_register() || used.register().is_k());
    Some(Admitted { instruction: *instruction, access, precondition: precondition(instruction, has_vectors) })
}

/// Apart from memory faults, an admitted instruction can raise only a divide error or a floating-point exception.
fn precondition(instruction: &Instruction, has_vectors: bool) -> Precondition {
    if matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) {
        let register = instruction.op0_register();
        let size = if register == Register::None { instruction.memory_size().size() } else { register.size() };
        Precondition::Division {
            bits: 8 * size as u8,
            is_signed: instruction.mnemonic() == Mnemonic::Idiv,
            divisor: general_register(register),
            shift: if (Register::AH..=Register::BH).contains(&register) { 8 } else { 0 },
        }
    } else if uses_x87(instruction) {
        Precondition::MaskedX87
    } else if uses_mxcsr(instruction) {
        Precondition::MaskedSse
    } else if has_vectors {
        Precondition::Vectors
    } else {
        Precondition::None
    }
}
