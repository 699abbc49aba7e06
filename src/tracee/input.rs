//! A program's standard input, in forms that can be given to several runs alike.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// A pipe is fed a block at a time, and only when it is empty, so that every run's reads end at the same places. Blocks
/// grow from the least size to the greatest, so that a slow source is not waited for longer than it must be.
const BLOCK_SIZES: (u64, u64) = (4 << 10, 256 << 10);
const POLL_INTERVAL: Duration = Duration::from_micros(50);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, Default)]
pub enum Input {
    /// Our own, which only one run can read.
    #[default]
    Inherited,
    Nothing,
    /// Each run starts at this offset.
    Seekable(Arc<File>, u64),
    /// A pipe is read only as far as some run asks, since it may never end.
    Spooled(Arc<Spool>),
}

#[derive(Debug)]
pub struct Spool {
    /// This is `None` once the pipe has ended.
    source: Mutex<Option<File>>,
    copy: File,
    length: AtomicU64,
}

impl Spool {
    /// The block is empty at the end of the input.
    fn block_at(&self, offset: u64) -> io::Result<Vec<u8>> {
        let length = || self.length.load(Ordering::Acquire);
        let (mut block, most) = (Vec::new(), offset.clamp(BLOCK_SIZES.0, BLOCK_SIZES.1));
        if length() <= offset {
            let mut source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(file) = source.as_ref()
                && length() == offset
            {
                let size = file.take(most).read_to_end(&mut block)?;
                self.copy.write_all_at(&block, offset)?;
                self.length.fetch_add(size as u64, Ordering::Release);
                if (size as u64) < most {
                    *source = None;
                }
            }
        }
        block.resize(most.min(length().saturating_sub(offset)) as usize, 0);
        self.copy.read_exact_at(&mut block, offset)?;
        Ok(block)
    }

    /// Ends with the input, or when the program has closed the pipe.
    fn feed(&self, mut pipe: io::PipeWriter) -> io::Result<()> {
        let mut offset = 0;
        loop {
            let block = self.block_at(offset)?;
            if block.is_empty() || !await_drain(&pipe)? {
                return Ok(());
            }
            pipe.write_all(&block)?;
            offset += block.len() as u64;
        }
    }
}

/// Gives false if the pipe is closed before all that is in it has been read.
fn await_drain(pipe: &io::PipeWriter) -> io::Result<bool> {
    let mut waited = POLL_INTERVAL;
    while super::sys::unread_bytes(pipe.as_fd())? > 0 {
        if poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::empty())], PollTimeout::ZERO)? > 0 {
            return Ok(false);
        }
        let interval = (waited / 8).clamp(POLL_INTERVAL, LONGEST_POLL_INTERVAL);
        std::thread::sleep(interval);
        waited += interval;
    }
    Ok(true)
}

/// Opens a file again, with an offset of its own, so that runs can read it side by side.
fn reopen(file: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

impl Input {
    /// The same input for any number of runs. A terminal becomes no input, since nobody could answer them all.
    pub fn repeatable(&self) -> io::Result<Self> {
        let Self::Inherited = self else { return Ok(self.clone()) };
        let mut source = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        if source.is_terminal() {
            return Ok(Self::Nothing);
        }
        if let Ok(offset) = source.stream_position()
            && reopen(&source).is_ok()
        {
            return Ok(Self::Seekable(Arc::new(source), offset));
        }
        let spool = Spool { source: Mutex::new(Some(source)), copy: tempfile::tempfile()?, length: AtomicU64::new(0) };
        Ok(Self::Spooled(Arc::new(spool)))
    }

    pub(super) fn open(&self) -> io::Result<std::process::Stdio> {
        Ok(match self {
            Self::Inherited => std::process::Stdio::inherit(),
            Self::Nothing => std::process::Stdio::null(),
            Self::Seekable(file, offset) => {
                let mut file = reopen(file)?;
                file.seek(SeekFrom::Start(*offset))?;
                file.into()
            }
            Self::Spooled(spool) => {
                let (reader, writer) = io::pipe()?;
                nix::fcntl::fcntl(&writer, nix::fcntl::FcntlArg::F_SETPIPE_SZ(BLOCK_SIZES.1 as i32))?;
                let spool = spool.clone();
                std::thread::spawn(move || spool.feed(writer));
                OwnedFd::from(reader).into()
            }
        })
    }
}
