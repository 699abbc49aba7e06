//! The machine at one stop, kept to look for a variable's value in.

use gimli::constants as dw;

use crate::machine::{Machine, RegisterBytes, register_bytes};
use crate::number::{Kind, Number};
use crate::program::draft::Draft;
use crate::program::ops::OpKind;
use crate::run::Step;
use crate::x86::Reg;

/// How much of a frame is kept, from the stack pointer up.
const FRAME_BYTES: u64 = 256;
/// The red zone's top, where a leaf function keeps what it spills.
const BELOW_STACK: u64 = 32;

pub struct Sample {
    pub step: u64,

    general: [u64; 16],
    /// Only the low 64 bits of each vector register are kept.
    vectors: [u64; 16],
    pub frame_base: Option<u64>,
    frame_start: u64,
    frame: Vec<u8>,
}

/// Somewhere that a number can be read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Register(Reg),
    /// The offset of a slot from the frame base.
    Slot(i64),
}

/// A source, read as a number of some width and sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    pub source: Source,
    pub kind: Kind,
}

impl Sample {
    pub fn of(step: &Step<'_, '_>) -> Self {
        let frame_start = step.core()[Reg::RSP].wrapping_sub(BELOW_STACK);
        let mut frame =
            vec![0; step.call.frame.saturating_sub(8).saturating_sub(frame_start).min(FRAME_BYTES) as usize];
        let _ = step.machine().read(frame_start, &mut frame);
        let word = |first: Reg| std::array::from_fn(|at| step.machine().word(Reg(first.0 + at as u16)).unwrap_or(0));
        let general = word(Reg::RAX);
        let vectors = word(Reg::XMM0);
        let frame_base = step.frame.frame_base().ok();
        Self { step: step.number, general, vectors, frame_base, frame_start, frame }
    }

    /// Makes a sample with no frame, whose first general registers have these values.
    #[cfg(test)]
    pub fn of_registers(values: &[u64]) -> Self {
        let mut general = [0; 16];
        general[..values.len()].copy_from_slice(values);
        Self { step: 0, general, vectors: [0; 16], frame_base: None, frame_start: 0, frame: Vec::new() }
    }

    /// Registers come first, and then what is read in the fewest operations.
    pub fn features(&self, wanted: Kind) -> Vec<Feature> {
        let first = if wanted.is_float() { Reg::XMM0 } else { Reg::RAX };
        let registers = (first.0..first.0 + 16).map(Reg).filter(|reg| *reg != Reg::RSP).map(Source::Register);
        let start = self.frame_base.map(|base| self.frame_start.wrapping_sub(base) as i64);
        let slots =
            start.into_iter().flat_map(|start| (start..start + self.frame.len() as i64).step_by(4)).map(Source::Slot);
        let kinds = if wanted.is_float() { vec![wanted] } else { vec![Kind::I64, Kind::unsigned(32), Kind::I32] };
        let features =
            registers.chain(slots).flat_map(|source| kinds.iter().map(move |&kind| Feature { source, kind }));
        let is_aligned = |offset: i64, size: usize| (offset - start.unwrap_or(0)) % size as i64 == 0;
        features
            .filter(
                |feature| !matches!(feature.source, Source::Slot(offset) if !is_aligned(offset, feature.kind.size())),
            )
            .collect()
    }

    pub fn value(&self, Feature { source, kind }: Feature) -> Option<Number> {
        let bits = match source {
            Source::Register(reg) => self.word(reg)?.into(),
            Source::Slot(offset) => self.load(self.frame_base?.wrapping_add_signed(offset), kind.size())?,
        };
        Some(Number::new(kind, bits))
    }
}

impl Machine for Sample {
    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        self.word(reg).map(|word| register_bytes(&word.to_le_bytes()))
    }

    fn word(&self, reg: Reg) -> Option<u64> {
        self.general
            .get(usize::from(reg.0))
            .or_else(|| self.vectors.get(usize::from(reg.0.checked_sub(Reg::XMM0.0)?)))
            .copied()
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let start = address.checked_sub(self.frame_start)? as usize;
        self.frame.get(start..start.checked_add(buffer.len())?).map(|bytes| buffer.copy_from_slice(bytes))
    }
}

impl Feature {
    /// Unless `is_exact`, the bits above its width may be anything.
    pub fn push(self, draft: &mut Draft<'_>, is_exact: bool) {
        let is_clean = match self.source {
            Source::Register(reg) => {
                draft.register(reg);
                false
            }
            Source::Slot(offset) => {
                draft.push(dw::DW_OP_fbreg, OpKind::FrameOffset(offset)).load(self.kind.size());
                !self.kind.is_signed()
            }
        };
        if is_exact && !is_clean {
            draft.extend(self.kind);
        }
    }
}
