//! Finishing a blocking transfer that was cut short only because the program is traced.
//!
//! A signal ends a blocked `write` early, with the count so far. An untraced program never sees a signal that it
//! ignores, nor our `SIGSTOP`. So the thread is made to move the rest, and is then given the whole count.

use libc::user_regs_struct as Registers;

use super::SYSCALL_SIZE;
use super::memory::Memory;

const IOVEC_SIZE: u64 = size_of::<libc::iovec>() as u64;
const MAX_IOVECS: u64 = 1024;

/// A call whose rest is being moved.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    /// The registers with which the program would have gone on. `rax` counts the bytes moved so far.
    pub returned: Registers,
    /// How many bytes the current part is to move.
    pub part_size: u64,
}

impl Transfer {
    /// If a thread has just returned from a transfer with bytes left, gives the registers that move the next part.
    pub fn resume(returned: &Registers, memory: &Memory) -> Option<(Self, Registers)> {
        let done = returned.rax;
        if done as i64 <= 0 {
            return None;
        }
        let mut next = Registers { rip: returned.rip - SYSCALL_SIZE, orig_rax: u64::MAX, ..*returned };
        let in_buffer = || Some((returned.rsi + done, returned.rdx.checked_sub(done)?));
        let (call, (start, size)) = match returned.orig_rax as i64 {
            call @ (libc::SYS_write | libc::SYS_sendto) => (call, in_buffer()?),
            libc::SYS_recvfrom if returned.r10 as i32 & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL => {
                (libc::SYS_recvfrom, in_buffer()?)
            }
            libc::SYS_writev => (libc::SYS_write, rest_of_vector(memory, returned.rsi, returned.rdx, done)?),
            libc::SYS_sendmsg => {
                let field = |offset: usize| memory.word(returned.rsi.wrapping_add(offset as u64));
                let vector = field(std::mem::offset_of!(libc::msghdr, msg_iov))?;
                let length = field(std::mem::offset_of!(libc::msghdr, msg_iovlen))?;
                (next.r10, next.r8, next.r9) = (returned.rdx, 0, 0);
                (libc::SYS_sendto, rest_of_vector(memory, vector, length, done)?)
            }
            _ => return None,
        };
        if size == 0 {
            return None;
        }
        (next.rax, next.rsi, next.rdx) = (call as u64, start, size);
        Some((Self { returned: *returned, part_size: size }, next))
    }

    /// The registers for the program once a part has returned `result`. An error leaves the count as it was.
    pub fn after_part(&self, result: u64) -> Registers {
        Registers { rax: self.returned.rax + (result as i64).max(0) as u64, ..self.returned }
    }
}

/// The start and size of what is left of the first unfinished buffer in an array of `iovec`s.
fn rest_of_vector(memory: &Memory, vector: u64, length: u64, mut done: u64) -> Option<(u64, u64)> {
    for index in 0..length.min(MAX_IOVECS) {
        let entry = vector.wrapping_add(index * IOVEC_SIZE);
        let size = memory.word(entry.wrapping_add(8))?;
        if done < size {
            return Some((memory.word(entry)?.wrapping_add(done), size - done));
        }
        done -= size;
    }
    None
}
