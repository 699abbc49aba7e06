//! A program's standard input, in forms that can be given to several runs alike.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

/// The capacity of the pipe to a run. Whole blocks make every run's reads end at the same places.
const BLOCK: usize = 4096;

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
        let mut block = Vec::new();
        if length() <= offset {
            let mut source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(file) = source.as_ref()
                && length() == offset
            {
                let size = file.take(BLOCK as u64).read_to_end(&mut block)?;
                self.copy.write_all_at(&block, offset)?;
                self.length.fetch_add(size as u64, Ordering::Release);
                if size < BLOCK {
                    *source = None;
                }
            }
        }
        block.resize(BLOCK.min(length().saturating_sub(offset) as usize), 0);
        self.copy.read_exact_at(&mut block, offset)?;
        Ok(block)
    }

    /// Ends with the input, or when the program has closed the pipe.
    fn feed(&self, mut pipe: io::PipeWriter) -> io::Result<()> {
        for offset in (0..).step_by(BLOCK) {
            let block = self.block_at(offset)?;
            if block.is_empty() {
                break;
            }
            pipe.write_all(&block)?;
        }
        Ok(())
    }
}

impl Input {
    /// The same input for any number of runs. A terminal becomes no input, since nobody could answer them all.
    pub fn repeatable(&self) -> io::Result<Self> {
        let Self::Inherited = self else { return Ok(self.clone()) };
        let mut source = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        if source.is_terminal() {
            return Ok(Self::Nothing);
        }
        if let Ok(offset) = source.stream_position() {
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
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(*offset))?;
                file.into()
            }
            Self::Spooled(spool) => {
                let (reader, writer) = io::pipe()?;
                nix::fcntl::fcntl(&writer, nix::fcntl::FcntlArg::F_SETPIPE_SZ(BLOCK as i32))?;
                let spool = spool.clone();
                std::thread::spawn(move || spool.feed(writer));
                OwnedFd::from(reader).into()
            }
        })
    }
}
