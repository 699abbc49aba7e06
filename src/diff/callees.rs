//! What an instruction calls, as far as a comparison cares.

use iced_x86::{FlowControl, Instruction};

use crate::eval::frame::Code;
use crate::x86::{Reg, branch_target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// It writes output. Compilers turn these functions into each other, so they count as one.
    Output,
    /// It gives a block whose size is in a register. The block's contents are garbage if it `is_raw`.
    Allocator {
        size: Reg,
        is_raw: bool,
    },
    /// Only the sign of its result is defined, or only whether that is zero.
    Comparison,
    /// It lets other threads decide what this one does next.
    Synchronization,
    /// It waits for a thread, whose results are read next.
    Join,
    /// It waits for a child process. Its options are in a register, if it has any.
    Wait {
        options: Option<Reg>,
    },
    /// It reads from a descriptor, which another process may be writing to.
    Read,
    /// It tells which descriptors are ready.
    Poll,
    /// It is a function of C++ or Rust, and so may be one instance of a template.
    Mangled,
    Other,
}

impl Callee {
    fn named(symbol: &str) -> Self {
        // Rust's allocator has a mangled name that ends in the plain one.
        let name = symbol.rsplit_once("__rust_").map_or(symbol, |(_, name)| name);
        // `explore` links with functions of its own in the place of the library's.
        match name.trim_start_matches("__wrap_") {
            "printf" | "puts" | "putchar" | "fprintf" | "fputs" | "fputc" | "putc" | "fwrite" | "write" | "fflush"
            | "__printf_chk" | "__fprintf_chk" => Self::Output,
            "malloc" | "_Znwm" | "_Znam" | "alloc" => Self::Allocator { size: Reg::RDI, is_raw: true },
            "alloc_zeroed" => Self::Allocator { size: Reg::RDI, is_raw: false },
            "realloc" if name != symbol => Self::Allocator { size: Reg::RCX, is_raw: false },
            "realloc" | "calloc" | "aligned_alloc" => Self::Allocator { size: Reg::RSI, is_raw: false },
            "strcmp" | "strncmp" | "memcmp" | "bcmp" | "strcasecmp" | "strncasecmp" | "strcoll" | "wcscmp"
            | "isalpha" | "isdigit" | "isalnum" | "isspace" | "isupper" | "islower" | "isxdigit" | "ispunct"
            | "isprint" => Self::Comparison,
            "pthread_mutex_lock"
            | "pthread_mutex_trylock"
            | "pthread_cond_wait"
            | "pthread_cond_timedwait"
            | "pthread_rwlock_rdlock"
            | "pthread_rwlock_wrlock"
            | "pthread_spin_lock"
            | "sem_wait"
            | "sem_trywait"
            | "mtx_lock"
            | "cnd_wait" => Self::Synchronization,
            "pthread_join" | "thrd_join" | "_ZNSt6thread4joinEv" => Self::Join,
            "wait" => Self::Wait { options: None },
            "wait3" => Self::Wait { options: Some(Reg::RSI) },
            "waitpid" | "wait4" => Self::Wait { options: Some(Reg::RDX) },
            "waitid" => Self::Wait { options: Some(Reg::RCX) },
            "read" | "recv" | "recvfrom" | "__read_chk" => Self::Read,
            "poll" | "ppoll" | "select" | "pselect" | "epoll_wait" | "epoll_pwait" => Self::Poll,
            _ if name.starts_with("GOMP_") || name.starts_with("__kmpc_dispatch") => Self::Synchronization,
            _ if symbol.starts_with("_Z") || symbol.starts_with("_R") => Self::Mangled,
            _ => Self::Other,
        }
    }

    /// Gives `None` unless the instruction is a call, or a jump that may leave its function.
    pub fn of(code: &Code<'_>) -> Option<Self> {
        let program = code.module.program;
        let instruction = program.instruction_at(code.address);
        let stays = branch_target(&instruction)
            .is_some_and(|target| code.function.contains(target) && target != code.function.entry);
        match instruction.flow_control() {
            FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch => {}
            FlowControl::UnconditionalBranch if !stays => {}
            // It may not be taken, so it must not count as an effect or an allocation.
            FlowControl::ConditionalBranch if !stays => return Some(Self::Other),
            _ => return None,
        }
        Some(program.callee_symbol(&instruction).map_or(Self::Other, Self::named))
    }
}

/// The instruction as it is in the running process.
pub fn live_instruction(code: &Code<'_>) -> Instruction {
    let mut instruction = code.module.program.instruction_at(code.address);
    if instruction.is_ip_rel_memory_operand() {
        instruction.set_memory_displacement64(instruction.memory_displacement64().wrapping_add(code.module.bias.0));
    }
    instruction
}
