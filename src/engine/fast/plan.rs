//! Choosing, once for each address, how its instruction will be run.

use iced_x86::{Code, ConditionCode, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

use super::admit::{Features, Precondition, admit};
use super::native::{Generated, ThunkId};
use super::single::canonical;
use crate::engine::effects::Address;
use crate::x86::{Reg, general_register, repeats, writes};

pub(super) enum Source {
    Constant(u64),
    Register(Reg),
    Memory(Address),
}

pub(super) struct StringMove {
    pub size: u8,
    /// `movs`, as against `stos`.
    pub copies: bool,
    pub repeats: bool,
}

pub(super) struct Operand {
    pub address: Address,
    pub size: u8,
    /// A fault for misalignment has to be foreseen, since it would be ours or not come at all.
    pub alignment_mask: u8,
    pub is_written: bool,
}

impl Operand {
    pub fn word(address: Address, is_written: bool) -> Self {
        Self { address, size: 8, alignment_mask: 0, is_written }
    }
}

pub(super) struct Native {
    pub thunk: ThunkId,
    pub precondition: Precondition,
    pub operand: Option<Operand>,
}

pub(super) enum Action {
    Native(Native),
    Branch {
        condition: ConditionCode,
        target: u64,
    },
    Jump(Source),
    Call(Source),
    Return,
    Push(Source),
    /// `pop`, from the top of the stack, and `leave`, from the frame pointer.
    Pop {
        into: Reg,
        from: Reg,
    },
    LoadAddress {
        into: Reg,
        address: Address,
        mask: u64,
    },
    String(StringMove),
    ZeroUpper,
    Nothing,
    RealStep,
}

fn source(instruction: &Instruction) -> Option<Source> {
    Some(match instruction.op0_kind() {
        OpKind::NearBranch64 => Source::Constant(instruction.near_branch64()),
        OpKind::Register => Source::Register(general_register(instruction.op0_register())?),
        OpKind::Memory => Source::Memory(Address::of(instruction)?),
        _ => Source::Constant(instruction.try_immediate(0).ok()?),
    })
}

fn needs_alignment(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Vmovaps | Vmovapd | Vmovdqa | Vmovdqa32 | Vmovdqa64 | Vmovntps | Vmovntpd | Vmovntdq | Vmovntdqa => true,
        Movups | Movupd | Movdqu | Lddqu | Pcmpestri | Pcmpestri64 | Pcmpestrm | Pcmpestrm64 | Pcmpistri
        | Pcmpistrm => false,
        _ => instruction.encoding() == iced_x86::EncodingKind::Legacy && instruction.memory_size().size() == 16,
    }
}

/// `None` if the instruction needs a real step.
pub(super) fn choose(
    instruction: &Instruction,
    bytes: &[u8],
    features: &Features,
    generated: &mut Generated,
) -> Option<Action> {
    // The vendors disagree on some prefixes, above all 0x66 on a branch.
    let as_amd = Decoder::with_ip(64, bytes, instruction.ip(), DecoderOptions::AMD).decode();
    if instruction.is_invalid() || as_amd != *instruction {
        return None;
    }
    let string = |copies| {
        let is_plain = instruction.op0_kind() == OpKind::MemoryESRDI
            && !instruction.has_segment_prefix()
            && !instruction.has_repne_prefix();
        let size = instruction.memory_size().size() as u8;
        is_plain.then_some(Action::String(StringMove { size, copies, repeats: repeats(instruction) }))
    };
    let destination = || general_register(instruction.op0_register());
    Some(match instruction.code() {
        _ if instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near() => {
            Action::Branch { condition: instruction.condition_code(), target: canonical(instruction.near_branch64())? }
        }
        Code::Jmp_rm64 => Action::Jump(source(instruction)?),
        Code::Call_rel32_64 | Code::Call_rm64 => Action::Call(source(instruction)?),
        Code::Retnq => Action::Return,
        Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32 => Action::Push(source(instruction)?),
        Code::Pop_r64 => Action::Pop { into: destination()?, from: Reg::RSP },
        Code::Leaveq => Action::Pop { into: Reg::RBP, from: Reg::RBP },
        code @ (Code::Lea_r64_m | Code::Lea_r32_m) => Action::LoadAddress {
            into: destination()?,
            address: Address::of(instruction)?.without_segment(),
            mask: if code == Code::Lea_r32_m { u32::MAX.into() } else { u64::MAX },
        },
        Code::Movsb_m8_m8 | Code::Movsw_m16_m16 | Code::Movsd_m32_m32 | Code::Movsq_m64_m64 => string(true)?,
        Code::Stosb_m8_AL | Code::Stosw_m16_AX | Code::Stosd_m32_EAX | Code::Stosq_m64_RAX => string(false)?,
        Code::VEX_Vzeroupper if features.has(iced_x86::CpuidFeature::AVX) => Action::ZeroUpper,
        // With a REX prefix, AMD's processors exchange two registers instead.
        Code::Pause if instruction.len() == 2 => Action::Nothing,
        Code::Endbr64 | Code::Lfence | Code::Sfence | Code::Mfence => Action::Nothing,
        Code::Prefetchnta_m8 | Code::Prefetcht0_m8 | Code::Prefetcht1_m8 | Code::Prefetcht2_m8 => Action::Nothing,
        _ if instruction.mnemonic() == Mnemonic::Nop => Action::Nothing,
        _ => {
            let admitted = admit(instruction, features)?;
            let operand = match admitted.access() {
                Some((access, size)) => Some(Operand {
                    address: Address::of(instruction)?,
                    size,
                    alignment_mask: if needs_alignment(instruction) { size - 1 } else { 0 },
                    is_written: writes(access),
                }),
                None => None,
            };
            Action::Native(Native {
                thunk: generated.add_thunk(&admitted)?,
                precondition: admitted.precondition(),
                operand,
            })
        }
    })
}
