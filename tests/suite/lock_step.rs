//! The fast engine beside a twin that the processor steps: every register, flag and write must agree.

use dwcheck::internal::{
    Bounds, Engine, Extended, Features, Launch, Loader, Machine, Output, Reg, Stepped, Written, X87_PARTS, procfs,
};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};

use crate::support::Scratch;

struct Twins {
    fast: Engine,
    real: Engine,
}

/// Lets a move run through the addresses that a function allows.
struct Within<F>(F);

impl<F: Fn(u64) -> bool> Bounds for Within<F> {
    fn version(&self) -> u32 {
        0
    }

    fn runs_on(&mut self, _: u64, pc: u64) -> bool {
        self.0(pc)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Singly,
    InBlocks,
}

fn stopped_at(scratch: &Scratch, function: &str, features: Option<Features>) -> Engine {
    let (program, loader) = (scratch.path("a.out"), Loader::default());
    let elf = &loader.open(&program).unwrap().elf;
    let mut engine =
        Engine::with_features(Launch { program, output: Output::Discarded, ..Launch::default() }, features).unwrap();
    let address = procfs::auxiliary_value(engine.tracee.pid(), libc::AT_ENTRY).unwrap() - elf.entry().0
        + elf.symbol(function).unwrap().0;
    engine.tracee.memory.insert_breakpoints(vec![address]);
    engine.next_turn().unwrap();
    engine.release();
    engine.next_turn().unwrap();
    engine.tracee.memory.remove_breakpoint(address);
    engine.tracee.news.has_new_image = false;
    assert_eq!(engine.pc(), address);
    engine
}

fn bytes(engine: &Engine, range: std::ops::Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    engine.read(range.start, &mut bytes).unwrap();
    bytes
}

fn visible(state: &Extended) -> impl PartialEq + std::fmt::Debug {
    (state.vectors, state.masks, state.mxcsr, X87_PARTS.map(|part| state.x87[part].to_vec()))
}

impl Twins {
    fn start(scratch: &Scratch, function: &str, features: Features) -> Self {
        let mut twins =
            Self { fast: stopped_at(scratch, function, Some(features)), real: stopped_at(scratch, function, None) };
        twins.copy_state();
        twins
    }

    fn writable_memory(&self) -> impl Iterator<Item = std::ops::Range<u64>> {
        procfs::mappings(self.fast.tracee.pid())
            .into_iter()
            .filter(|mapping| mapping.is_writable)
            .map(|mapping| mapping.range)
    }

    /// Two processes differ in their IDs, clocks and random numbers.
    fn copy_state(&mut self) {
        let memory: Vec<_> = self.writable_memory().map(|range| (range.start, bytes(&self.fast, range))).collect();
        let spans: Vec<_> = memory.iter().map(|(start, bytes)| (*start, &bytes[..])).collect();
        let vectors = self.fast.extended().unwrap().vectors;
        self.real.set_state(self.fast.core(), |state| state.vectors = vectors, &spans).unwrap();
    }

    fn instruction(&self) -> Instruction {
        Decoder::with_ip(
            64,
            &bytes(&self.real, self.real.pc()..self.real.pc() + 15),
            self.real.pc(),
            DecoderOptions::NONE,
        )
        .decode()
    }

    /// Has the processor run what the fast engine's last move has.
    fn catch_up(&mut self, what: &dyn std::fmt::Debug) {
        for _ in 0..self.fast.stretch().steps {
            assert_eq!(self.real.real_step().unwrap(), Stepped::Done, "the processor faults: {what:x?}");
        }
        assert_eq!(self.fast.stretch().last_pc, self.real.stretch().last_pc, "{what:x?}");
    }

    fn assert_same(&self, what: &dyn std::fmt::Debug) {
        assert_eq!(self.fast.core(), self.real.core(), "{what:x?}");
        assert!(
            visible(self.fast.extended().unwrap()) == visible(self.real.extended().unwrap()),
            "vector or x87 state: {what:x?}"
        );
        assert_eq!(self.fast.written(), self.real.written(), "{what:x?}");
        if let Written::Range(range) = self.fast.written().clone() {
            assert_eq!(bytes(&self.fast, range.clone()), bytes(&self.real, range), "{what:x?}");
        }
    }

    /// Also shows that no write went unreported, or was lost on its way back to the process.
    fn assert_same_memory(&mut self) {
        self.fast.next_turn().unwrap();
        // The kernel keeps each thread's current processor in its rseq area, beside the thread pointer.
        let thread = self.fast.core().fs_base;
        for range in self.writable_memory() {
            let (fast, real) = (bytes(&self.fast, range.clone()), bytes(&self.real, range.clone()));
            let differs = (range.start..)
                .zip(fast.iter().zip(&real))
                .find(|(at, (fast, real))| fast != real && at.abs_diff(thread) > 4096);
            assert_eq!(differs, None);
        }
    }
}

pub fn in_lock_step(build: &str, features: Features, most_real: f64) {
    let scratch = Scratch::build(build);
    for pace in [Pace::Singly, Pace::InBlocks] {
        run_to_the_end(Twins::start(&scratch, "main", features.clone()), pace, most_real);
    }
}

/// Goes from `main` until the program exits, and checks that few steps were real.
fn run_to_the_end(mut twins: Twins, pace: Pace, most_real: f64) {
    twins.fast.translate_at_once();
    // Blocks then end at all kinds of instruction.
    let mut bounds = (pace == Pace::InBlocks).then_some(Within(|pc| pc % 23 != 0));
    let (mut steps, mut moves) = (0, 0);
    loop {
        let instruction = twins.instruction();
        let is_syscall = instruction.mnemonic() == Mnemonic::Syscall;
        if is_syscall || twins.fast.turn_is_over() {
            twins.assert_same_memory();
        }
        if is_syscall && twins.fast.core()[Reg::RAX] == libc::SYS_exit_group as u64 {
            break;
        }
        if !twins.fast.may_emulate() || twins.fast.emulate(bounds.as_mut()).is_none() {
            assert_eq!(twins.fast.real_step().unwrap(), Stepped::Done);
        }
        twins.catch_up(&instruction);
        if is_syscall || [Mnemonic::Cpuid, Mnemonic::Rdtsc].contains(&instruction.mnemonic()) {
            twins.copy_state();
        } else {
            twins.assert_same(&(instruction.ip(), instruction.code()));
        }
        steps += twins.fast.stretch().steps;
        moves += 1;
    }
    assert_eq!(pace == Pace::InBlocks, steps > 2 * moves, "{steps} steps in {moves} moves");
    assert!(
        steps > 2_000 && (twins.fast.real_steps() as f64) < most_real * f64::from(steps),
        "{} of {steps}",
        twins.fast.real_steps()
    );
}

#[test]
fn integer_code() {
    in_lock_step("cc -O0 -Wl,-z,now $F/programs/parse.c", Features::detect(), 0.01);
}

#[test]
fn floats_vectors_and_the_c_library() {
    in_lock_step("cc -O3 -march=native -Wl,-z,now $F/programs/mixed.c -lm", Features::detect(), 0.01);
}

#[test]
fn without_avx512_and_without_avx() {
    for missing in ["AVX512", "AVX"] {
        in_lock_step("cc -O3 -march=native $F/programs/mixed.c -lm", Features::detect().without(missing), 0.3);
    }
}

#[test]
fn rust_code() {
    in_lock_step("rustc -C opt-level=1 $F/programs/values.rs -o a.out", Features::detect(), 0.02);
}

const CODE: u64 = 0x1000_0000;
const DATA: u64 = 0x2000_0000;

fn random_instruction(random: &mut fastrand::Rng) -> Vec<u8> {
    let prefix = [&[][..], &[], &[0x66], &[0xf2], &[0xf3], &[0xf0], &[0x67]][random.usize(..7)];
    let rex = &[random.u8(0x40..0x50)][..random.usize(..2)];
    let start = match random.u8(..10) {
        0..3 => [prefix, rex].concat(),
        3..5 => [prefix, rex, &[0x0f]].concat(),
        5 => [&[0x66], rex, &[0x0f, [0x38, 0x3a][random.usize(..2)]]].concat(),
        6 => vec![random.u8(0xd8..0xe0)],
        7 => vec![0xc5, random.u8(..) | [0, 0x78][random.usize(..2)]],
        8 => vec![0xc4, random.u8(..) & 0xe0 | random.u8(1..4)],
        _ => vec![0x62, random.u8(..) & 0xf0 | random.u8(1..4), random.u8(..) | 4],
    };
    start.into_iter().chain(std::iter::repeat_with(|| random.u8(..))).take(15).collect()
}

#[test]
fn random_instructions_in_random_states() {
    assert!(try_random_instructions(Pace::Singly) > 700);
}

#[test]
fn random_instructions_in_blocks() {
    assert!(try_random_instructions(Pace::InBlocks) > 600);
}

/// Gives the number of forms that were run at that pace.
fn try_random_instructions(pace: Pace) -> usize {
    let mut twins = Twins::start(&Scratch::build("cc -O1 $F/programs/arena.c"), "ready", Features::detect());
    let (mut random, mut forms) = (fastrand::Rng::with_seed(4), std::collections::HashSet::new());
    let (has_avx, has_avx512) = (is_x86_feature_detected!("avx"), is_x86_feature_detected!("avx512bw"));
    let rounds = std::env::var("DWCHECK_RANDOM_INSTRUCTIONS").map_or(20_000, |count| count.parse().unwrap());
    // Shifts and rotations of `dl` and `dx` by every count, which chance seldom finds.
    let shifts = (0..8u8).flat_map(|kind| (0..64).map(move |count| (0xc2 | kind << 3, count)));
    let mut shifts = shifts.flat_map(|(form, count)| [vec![0xc0, form, count], vec![0x66, 0xc1, form, count]]);
    let instructions =
        std::iter::repeat_with(|| (shifts.next().unwrap_or_else(|| random_instruction(&mut random)), random.fork()));
    let decode = |code: &[u8]| Decoder::with_ip(64, code, CODE, DecoderOptions::NONE).decode();
    let start = twins.fast.core().clone();
    twins.fast.translate_at_once();
    for (code, mut random) in instructions.filter(|(code, _)| !decode(code).is_invalid()).take(rounds) {
        let mut core = start.clone();
        for value in &mut core.general[..16] {
            // Most point into the data, some of them across a page boundary or into the read-only page.
            let address =
                DATA + [random.u64(..128) * 64, random.u64(4080..4100), random.u64(8180..8200)][random.usize(..3)];
            *value = [address, address, address, random.u64(..3), random.u64(..), random.i64(-2..70) as u64]
                [random.usize(..6)];
        }
        core[Reg::RIP] = CODE;
        core.set_flags(start.flags() & !0xcd5 | random.u64(..) & 0xcd5);
        let mut data = vec![0; 8192];
        random.fill(&mut data);
        let seed = random.u64(..);
        let scramble = |state: &mut Extended| {
            let mut random = fastrand::Rng::with_seed(seed);
            let (count, size) = if has_avx512 { (32, 64) } else { (16, if has_avx { 32 } else { 16 }) };
            state.vectors[..count].iter_mut().for_each(|vector| random.fill(&mut vector[..size]));
            state.masks.iter_mut().filter(|_| has_avx512).for_each(|mask| random.fill(mask));
            state.mxcsr = random.u32(..0x1_0000) | if random.u8(..8) == 0 { 0 } else { 0x1f80 };
            state.x87[..5].copy_from_slice(&[
                0x7f,
                random.u8(..16),
                0,
                random.u8(..128),
                random.u8(..) | random.u8(..),
            ]);
            state.x87[X87_PARTS[1].clone()].chunks_mut(16).for_each(|register| random.fill(&mut register[..10]));
        };
        // In a block, `seto al` comes next, and so shows that the flags are passed on.
        let size = decode(&code).len();
        let with_next = [&code[..size], &[0x0f, 0x90, 0xc0]].concat();
        let mut bounds = (pace == Pace::InBlocks).then_some(Within(|pc| pc == CODE + size as u64));
        let memory = [(CODE, &with_next[..]), (DATA, &data[..])];
        twins.fast.set_state(&core, scramble, &memory).unwrap();
        if pace == Pace::InBlocks {
            // A block leaves at once unless its pages are at hand.
            for offset in [0, 4096] {
                twins.fast.fill(DATA + offset..DATA + offset + 1, data[offset as usize]);
            }
        }
        if twins.fast.emulate(bounds.as_mut()).is_some() {
            let what = (decode(&code).code(), &code, &core);
            twins.real.set_state(&core, scramble, &memory).unwrap();
            twins.catch_up(&what);
            twins.assert_same(&what);
            assert!(bytes(&twins.fast, DATA..DATA + 8192) == bytes(&twins.real, DATA..DATA + 8192), "{what:x?}");
            if pace == Pace::Singly || twins.fast.stretch().steps > 1 {
                forms.insert(what.0);
            }
        }
    }
    println!("{} forms of instruction agreed", forms.len());
    forms.len()
}
