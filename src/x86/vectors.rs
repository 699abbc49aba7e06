//! Kinds of vector instruction.

use iced_x86::Mnemonic::*;
use iced_x86::{Instruction, MemorySize};

use super::has_memory_operand;

/// Whether it copies a whole register or memory operand.
pub fn is_whole_move(instruction: &Instruction) -> bool {
    matches!(
        instruction.mnemonic(),
        Movaps
            | Movapd
            | Movups
            | Movupd
            | Movdqa
            | Movdqu
            | Lddqu
            | Vmovaps
            | Vmovapd
            | Vmovups
            | Vmovupd
            | Vmovdqa
            | Vmovdqu
            | Vlddqu
            | Vmovdqa32
            | Vmovdqa64
            | Vmovdqu8
            | Vmovdqu16
            | Vmovdqu32
            | Vmovdqu64
    )
}

/// Whether it is a bitwise operation. Compilers use these on one number too, to clear it or to change its sign.
pub fn is_bitwise(instruction: &Instruction) -> bool {
    matches!(
        instruction.mnemonic(),
        Xorps
            | Xorpd
            | Pxor
            | Andps
            | Andpd
            | Andnps
            | Andnpd
            | Orps
            | Orpd
            | Vxorps
            | Vxorpd
            | Vpxor
            | Vpxord
            | Vpxorq
            | Vandps
            | Vandpd
            | Vandnps
            | Vandnpd
            | Vorps
            | Vorpd
    )
}

/// Whether it works on several values at once. Clearing or copying a whole register does not count.
pub fn is_packed(instruction: &Instruction) -> bool {
    let copies_register = is_whole_move(instruction) && !has_memory_operand(instruction);
    instruction.memory_size().is_packed() && !copies_register && !is_bitwise(instruction)
}

/// Whether it may round by `mxcsr`, or read or set its flags. In doubt the answer is yes.
pub fn uses_mxcsr(instruction: &Instruction) -> bool {
    if is_whole_move(instruction) || is_bitwise(instruction) {
        return false;
    }
    match instruction.mnemonic() {
        Movss | Movsd | Vmovss | Vmovsd | Movlps | Movlpd | Movhps | Movhpd | Movhlps | Movlhps | Shufps | Shufpd
        | Unpcklps | Unpcklpd | Unpckhps | Unpckhpd | Pmovmskb | Vpmovmskb => false,
        // These take integers, and so look like integer instructions below.
        Cvtsi2ss | Cvtsi2sd | Cvtdq2ps | Cvtdq2pd | Cvtpi2ps | Cvtpi2pd | Vcvtsi2ss | Vcvtsi2sd | Vcvtdq2ps
        | Vcvtdq2pd | Vcvtusi2ss | Vcvtusi2sd | Vcvtudq2ps | Vcvtudq2pd | Vcvtqq2ps | Vcvtqq2pd | Vcvtuqq2ps
        | Vcvtuqq2pd | Stmxcsr | Vstmxcsr => true,
        _ => match instruction.memory_size().element_type() {
            MemorySize::Float16 | MemorySize::Float32 | MemorySize::Float64 | MemorySize::Float128 => true,
            MemorySize::Unknown => has_vector_operand(instruction),
            _ => false,
        },
    }
}

pub fn has_vector_operand(instruction: &Instruction) -> bool {
    (0..instruction.op_count()).any(|number| instruction.op_register(number).is_vector_register())
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, CpuidFeature};

    use super::*;
    use crate::x86::instruction::decode;

    #[test]
    fn every_conversion_of_the_common_instruction_sets_uses_mxcsr() {
        let is_rare = |code: Code| {
            code.cpuid_features().iter().any(|feature| {
                !matches!(
                    feature,
                    CpuidFeature::SSE
                        | CpuidFeature::SSE2
                        | CpuidFeature::AVX
                        | CpuidFeature::F16C
                        | CpuidFeature::AVX512F
                        | CpuidFeature::AVX512VL
                        | CpuidFeature::AVX512DQ
                )
            })
        };
        for code in Code::values().filter(|code| format!("{:?}", code.mnemonic()).to_lowercase().contains("cvt")) {
            let mut instruction = Instruction::default();
            instruction.set_code(code);
            assert!(is_rare(code) || uses_mxcsr(&instruction), "{code:?}");
        }
    }

    #[test]
    fn a_loop_that_only_clears_a_register_is_not_vectorized() {
        let (pxor, paddd, addsd) = ([0x66, 0x0f, 0xef, 0xc0], [0x66, 0x0f, 0xfe, 0xc1], [0xf2, 0x0f, 0x58, 0xc1]);
        assert_eq!([pxor, paddd, addsd].map(|bytes| is_packed(&decode(&bytes))), [false, true, false]);
        assert_eq!([pxor, paddd, addsd].map(|bytes| uses_mxcsr(&decode(&bytes))), [false, false, true]);
    }
}
