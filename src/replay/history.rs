//! The record of a run: what each step changed, with a cursor that moves through it in both directions.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use iced_x86::Mnemonic;

use super::shadow::{Change, PRIVATE, Shadow};
use cranelift_entity::{EntityRef, PrimaryMap};
use rustc_hash::FxHashMap;

use crate::engine::Written;
use crate::eval::frame::Code;
use crate::eval::modules::Modules;
use crate::machine::{Machine, RegisterBytes, register_bytes};
use crate::program::function::Function;
use crate::program::function::InstructionId;
use crate::program::stops::Point;
use crate::run::BySite;
use crate::run::{Call, Step};
use crate::table::index_type;
use crate::x86::{self, Bank, MAX_REGISTER_SIZE, Reg};

index_type!(pub SpotId);

/// The words that are compared at each step, after the general registers.
mod slot {
    pub const SPOT: usize = 16;
    pub const FLAGS: usize = 17;
    pub const FS_BASE: usize = 18;
    pub const SERIAL: usize = 19;
    pub const FRAME: usize = 20;
    pub const THREAD: usize = 21;
    pub const CALL: usize = 22;
    pub const COUNT: usize = 23;
}

/// This bit of a step's mask says that its last word is the number of its changes to memory.
const HAS_CHANGES: u32 = 1 << 31;
const CHUNKS: usize = 64;
/// The registers that entry values can name, and the bytes kept of each: its low 16, and whether they are known.
const ENTRY_REGISTERS: usize = 25;
const ENTRY_SIZE: usize = 24;
const ON_ENTRY: u64 = PRIVATE + (1 << 16);

/// A watched instruction.
pub struct Spot<'a> {
    pub code: Code<'a>,
    pub point: Point<'a>,
    pub stops: Vec<Point<'a>>,
    pub is_in_prologue: bool,
    pub modules: Rc<Modules<'a>>,
    /// The first spot that was made for this instruction, which counts the hits of all. A new library makes new spots.
    first: SpotId,
    /// How often the instruction has been reached, up to the cursor.
    hits: u64,
    /// The registers that it may change: the general ones as bits, and the vector, mask and x87 ones.
    general_changes: u16,
    wide_changes: Vec<Reg>,
}

#[derive(Default)]
struct Chunk {
    /// For each step, the slots that it changed.
    masks: Vec<u32>,
    words: Vec<u64>,
    changes: Vec<Change>,
}

/// Just past the record of the current step.
#[derive(Clone, Copy, Default)]
struct Cursor {
    chunk: usize,
    mask: usize,
    word: usize,
    change: usize,
}

pub struct History<'a> {
    pub spots: PrimaryMap<SpotId, Spot<'a>>,
    by_site: BySite<SpotId>,
    first_spots: FxHashMap<InstructionId, SpotId>,
    modules: Option<Rc<Modules<'a>>>,
    chunks: VecDeque<Chunk>,
    cursor: Cursor,
    slots: [u64; slot::COUNT],
    memory: Shadow,
    /// For each thread that has given way to another, its last step.
    last_steps: BTreeMap<u32, (u64, SpotId)>,
    /// The thread and the spot of the newest step.
    newest: Option<(u32, SpotId)>,
    budget: usize,
    /// The oldest step that is kept, the current one and the newest.
    pub first: u64,
    pub now: u64,
    pub last: u64,
}

fn wide_registers() -> impl Iterator<Item = Reg> {
    (17..=40).chain(67..=82).chain(118..=125).map(Reg)
}

fn address_of(reg: Reg) -> u64 {
    PRIVATE + u64::from(reg.0) * MAX_REGISTER_SIZE as u64
}

fn changes(code: &Code<'_>) -> (u16, Vec<Reg>) {
    let instruction = code.module.program.instruction_at(code.address);
    let written = x86::written_registers(&instruction);
    let restores_all = matches!(instruction.mnemonic(), Mnemonic::Xrstor | Mnemonic::Xrstor64 | Mnemonic::Fxrstor64);
    // The x87 stack moves under its registers' names, and shares them with MMX.
    let changes_x87 = x86::uses_x87(&instruction) || instruction.op0_register().is_mm();
    let is_changed =
        |reg: &Reg| restores_all || written.contains(reg) || (changes_x87 && matches!(reg.bank(), Some(Bank::X87(_))));
    let general = written.iter().filter(|reg| reg.is_general()).fold(0, |mask, reg| mask | 1 << reg.0);
    (general, wide_registers().filter(is_changed).collect())
}

impl Chunk {
    fn size(&self) -> usize {
        size_of_val(&self.masks[..]) + size_of_val(&self.words[..]) + size_of_val(&self.changes[..])
    }

    /// An empty chunk with a little more room than this one has needed.
    fn successor(&mut self) -> Self {
        fn like<T>(full: &mut Vec<T>) -> Vec<T> {
            full.shrink_to_fit();
            Vec::with_capacity(full.len() + full.len() / 16)
        }
        Self { masks: like(&mut self.masks), words: like(&mut self.words), changes: like(&mut self.changes) }
    }

    fn end(&self, chunk: usize) -> Cursor {
        Cursor { chunk, mask: self.masks.len(), word: self.words.len(), change: self.changes.len() }
    }
}

fn bits(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

impl<'a> History<'a> {
    /// `budget` is in bytes.
    pub fn new(budget: usize) -> Self {
        Self {
            spots: PrimaryMap::new(),
            by_site: BySite::default(),
            first_spots: FxHashMap::default(),
            modules: None,
            chunks: [Chunk::default()].into(),
            cursor: Cursor::default(),
            slots: [0; slot::COUNT],
            memory: Shadow::new(budget / 2),
            last_steps: BTreeMap::new(),
            newest: None,
            budget,
            first: 1,
            now: 0,
            last: 0,
        }
    }

    pub fn forget_sites(&mut self) {
        self.by_site = BySite::default();
        self.modules = None;
    }

    /// The time that a person takes at the prompt pays for following all memory again.
    pub fn renew_credit(&mut self) {
        self.memory.renew_credit();
    }

    #[inline]
    pub fn spot_id(&self) -> SpotId {
        SpotId::new(self.slots[slot::SPOT] as usize)
    }

    #[inline]
    pub fn spot(&self) -> &Spot<'a> {
        &self.spots[self.spot_id()]
    }

    /// The last recorded step of each thread. For the thread at the cursor, it is the cursor's.
    pub fn last_steps(&self) -> BTreeMap<u32, (u64, SpotId)> {
        let mut all = self.last_steps.clone();
        all.extend(self.newest.map(|(thread, spot)| (thread, (self.last, spot))));
        all.insert(self.call().thread, (self.now, self.spot_id()));
        all
    }

    /// How often the run has been at an instruction, up to the cursor.
    pub fn hits_of(&self, spot: &Spot<'a>) -> u64 {
        self.spots[spot.first].hits
    }

    #[inline]
    pub fn call(&self) -> Call {
        let [serial, frame, thread, number] =
            [slot::SERIAL, slot::FRAME, slot::THREAD, slot::CALL].map(|at| self.slots[at]);
        Call { serial, frame, thread: thread as u32, number: Some(number).filter(|number| *number > 0) }
    }

    pub fn is_in_frame_of(&self, call: Call) -> bool {
        (self.call().thread, self.call().frame) == (call.thread, call.frame)
    }

    /// Whether the next instruction returns from the frame of a call.
    pub fn is_at_return_of(&self, call: Call) -> bool {
        let code = self.spot().code;
        self.is_in_frame_of(call) && x86::is_return(&code.module.program.instruction_at(code.address))
    }

    /// What rdi held at the start of a call that is under way at a step. The cursor stays where it is.
    pub fn first_argument_of(&mut self, call: Call, function: &Function<'_>, step: u64) -> Option<u64> {
        let now = self.now;
        self.seek(step);
        let mut argument = None;
        loop {
            if self.spot().code.address == function.entry && self.is_in_frame_of(call) {
                argument = self.word(Reg::RDI);
                break;
            } else if !self.shift(false) {
                break;
            }
        }
        self.seek(now);
        argument
    }

    #[cold]
    fn add_spot(&mut self, step: &Step<'_, 'a>) -> SpotId {
        let modules = self.modules.get_or_insert_with(|| Rc::new(step.frame.modules.clone()));
        let &crate::run::Site { code, point, ref stops, is_in_prologue, id, .. } = step.site;
        let (stops, modules) = (stops.clone(), modules.clone());
        let (general_changes, wide_changes) = changes(&code);
        let first = *self.first_spots.entry(point.instruction_id()).or_insert(self.spots.next_key());
        let spot = self.spots.push(Spot {
            code,
            point,
            stops,
            is_in_prologue,
            modules,
            first,
            hits: 0,
            general_changes,
            wide_changes,
        });
        self.by_site.insert(id, spot);
        spot
    }

    #[cold]
    fn add_chunk(&mut self) {
        // Growing by doubling would leave gaps in the heap, beyond the budget.
        let next = self.chunks.back_mut().map_or_default(Chunk::successor);
        let mut size = self.memory.size() + self.chunks.iter().map(Chunk::size).sum::<usize>();
        while size + self.budget / CHUNKS > self.budget
            && let Some(oldest) = self.chunks.pop_front()
        {
            size -= oldest.size();
            self.first += oldest.masks.len() as u64;
        }
        self.chunks.push_back(next);
    }

    /// The cursor must be at the end, and stays there.
    #[inline]
    pub fn record(&mut self, step: &Step<'_, 'a>) {
        let spot = self.by_site.get(step.site.id).copied().unwrap_or_else(|| self.add_spot(step));
        if self.chunks.back().is_some_and(|chunk| chunk.size() > self.budget / CHUNKS) {
            self.add_chunk();
        }
        if let Some((thread, spot)) = self.newest.replace((step.call.thread, spot))
            && thread != step.call.thread
        {
            self.last_steps.insert(thread, (self.last, spot));
        }
        let number = self.chunks.len() - 1;
        let (core, call) = (step.core(), step.call);
        let (chunk, memory) = (&mut self.chunks[number], &mut self.memory);
        let changes_before = chunk.changes.len();
        memory.follow(step, &mut chunk.changes);
        let mut keep = |reg: Reg| {
            memory.set_private(address_of(reg), &step.machine().register(reg).unwrap_or([0; _]), &mut chunk.changes)
        };
        // If just one instruction has run since the last step, only what it writes need be compared.
        let last = match step.written {
            Written::Anything => None,
            _ => self.spots.get(SpotId::new(self.slots[slot::SPOT] as usize)),
        };
        if let Some(spot) = last {
            for &reg in &spot.wide_changes {
                keep(reg);
            }
        } else {
            for reg in wide_registers() {
                keep(reg);
            }
        }
        let is_new_call = call.serial != self.slots[slot::SERIAL];
        if is_new_call {
            memory.set_private(ON_ENTRY, entry_bytes(step).as_flattened(), &mut chunk.changes);
        }

        let mut mask = 0;
        let mut put = |at: usize, value: u64| {
            let difference = std::mem::replace(&mut self.slots[at], value) ^ value;
            if difference != 0 {
                chunk.words.push(difference);
                mask |= 1 << at;
            }
        };
        for at in bits(last.map_or(u16::MAX, |spot| spot.general_changes).into()) {
            put(at, core.general[at]);
        }
        put(slot::SPOT, spot.index() as u64);
        put(slot::FLAGS, core.flags());
        if last.is_none() || is_new_call {
            put(slot::FS_BASE, core.fs_base);
            put(slot::SERIAL, call.serial);
            put(slot::FRAME, call.frame);
            put(slot::THREAD, call.thread.into());
            put(slot::CALL, call.number.unwrap_or(0));
        }
        if chunk.changes.len() > changes_before {
            chunk.words.push((chunk.changes.len() - changes_before) as u64);
            mask |= HAS_CHANGES;
        }
        chunk.masks.push(mask);
        let first = self.spots[spot].first;
        self.spots[first].hits += 1;
        self.cursor = chunk.end(number);
        self.now = step.number;
        self.last = step.number;
    }

    /// Moves by one step, and tells whether the record had one to move to.
    #[inline]
    pub fn shift(&mut self, is_forward: bool) -> bool {
        let is_at_end = if is_forward { self.now >= self.last } else { self.now <= self.first };
        if is_at_end {
            return false;
        }
        let Cursor { chunk: number, mask, .. } = self.cursor;
        if is_forward && mask == self.chunks[number].masks.len() {
            self.cursor = Cursor { chunk: number + 1, ..Cursor::default() };
        } else if !is_forward && mask == 0 {
            self.cursor = self.chunks[number - 1].end(number - 1);
        }
        let (chunk, cursor) = (&self.chunks[self.cursor.chunk], &mut self.cursor);
        let pass = |at: &mut usize, count: usize| {
            let start = if is_forward { *at } else { *at - count };
            *at = if is_forward { start + count } else { start };
            start..start + count
        };
        let mask = chunk.masks[pass(&mut cursor.mask, 1).start];
        let words = &chunk.words[pass(&mut cursor.word, mask.count_ones() as usize)];
        let left = self.spots[SpotId::new(self.slots[slot::SPOT] as usize)].first;
        self.spots[left].hits -= u64::from(!is_forward);
        for (at, word) in bits(mask).zip(words) {
            match self.slots.get_mut(at) {
                Some(slot) => *slot ^= word,
                None => self.memory.apply(&chunk.changes[pass(&mut cursor.change, *word as usize)]),
            }
        }
        let reached = self.spot().first;
        self.spots[reached].hits += u64::from(is_forward);
        self.now = if is_forward { self.now + 1 } else { self.now - 1 };
        true
    }

    pub fn seek(&mut self, step: u64) {
        while self.now != step && self.shift(self.now < step) {}
    }

    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        for (byte, at) in buffer.iter_mut().zip(address..) {
            *byte = self.memory.byte(at)?;
        }
        Some(())
    }
}

#[inline(never)]
fn entry_bytes(step: &Step<'_, '_>) -> [[u8; ENTRY_SIZE]; ENTRY_REGISTERS] {
    let mut all = [[0; ENTRY_SIZE]; ENTRY_REGISTERS];
    for (reg, bytes) in step.entry_registers() {
        if let Some(kept) = all.get_mut(usize::from(reg.0)) {
            kept[..16].copy_from_slice(&bytes[..16]);
            kept[16] = 1;
        }
    }
    all
}

/// The machine at the cursor.
impl Machine for History<'_> {
    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        let word = match reg.bank()? {
            _ if reg == Reg::RIP => self.spot().code.module.bias.live(self.spot().code.address),
            Bank::General(index) => self.slots[index],
            Bank::Flags => self.slots[slot::FLAGS],
            Bank::FsBase => self.slots[slot::FS_BASE],
            Bank::Vector(_) | Bank::X87(_) | Bank::Mask(_) => {
                let mut bytes = [0; MAX_REGISTER_SIZE];
                return self.fill(address_of(reg), &mut bytes).map(|()| bytes);
            }
            _ => return None,
        };
        Some(register_bytes(&word.to_le_bytes()))
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        if address >= PRIVATE {
            return None;
        }
        self.fill(address, buffer).or_else(|| {
            let mut modules = self.spot().modules.loaded().iter();
            let bytes =
                modules.find_map(|(_, module)| module.program.elf.constant_bytes_at(module.bias.file(address)))?;
            bytes.get(..buffer.len()).map(|bytes| buffer.copy_from_slice(bytes))
        })
    }
}

/// The registers as they were when the call at the cursor began.
pub struct OnEntry<'h, 'a>(pub &'h History<'a>);

impl Machine for OnEntry<'_, '_> {
    fn register(&self, reg: Reg) -> Option<RegisterBytes> {
        let mut kept = [0; ENTRY_SIZE];
        self.0.fill(ON_ENTRY + u64::from(reg.0) * ENTRY_SIZE as u64, &mut kept)?;
        (kept[16] == 1).then(|| register_bytes(&kept[..16]))
    }

    fn read(&self, _: u64, _: &mut [u8]) -> Option<()> {
        None
    }
}
