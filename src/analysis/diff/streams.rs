//! Giving several runs the same standard input, and keeping what each writes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::tracee::{Output, narrow_pipe};

/// The capacity of a narrow pipe. Whole blocks make every run's reads end at the same places.
const BLOCK: usize = 4096;

pub enum Input {
    /// Each run starts at this offset.
    Seekable(File, u64),
    /// A pipe is read only as far as some run asks, since it may never end.
    Spooled(Arc<Spool>),
}

pub struct Spool {
    /// `None` once it has ended.
    source: Mutex<Option<File>>,
    copy: File,
    length: AtomicU64,
}

impl Spool {
    /// Empty at the end.
    fn block_at(&self, offset: u64) -> io::Result<Vec<u8>> {
        let mut block = Vec::new();
        if self.length.load(Ordering::Acquire) <= offset {
            let mut source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(file) = source.as_ref().filter(|_| self.length.load(Ordering::Acquire) == offset) {
                let size = file.take(BLOCK as u64).read_to_end(&mut block)?;
                self.copy.write_all_at(&block, offset)?;
                self.length.fetch_add(size as u64, Ordering::Release);
                source.take_if(|_| size < BLOCK);
            }
        }
        block.resize(BLOCK.min(self.length.load(Ordering::Acquire).saturating_sub(offset) as usize), 0);
        self.copy.read_exact_at(&mut block, offset).map(|()| block)
    }
}

impl Input {
    pub fn nothing() -> io::Result<Self> {
        Ok(Self::Seekable(File::open("/dev/null")?, 0))
    }

    /// Ours, unless that is a terminal: nobody could answer a program whose output is shown only at the end.
    pub fn ours() -> io::Result<Self> {
        let mut source = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        match source.stream_position() {
            _ if source.is_terminal() => Self::nothing(),
            Ok(offset) => Ok(Self::Seekable(source, offset)),
            Err(_) => {
                let (source, copy) = (Mutex::new(Some(source)), tempfile::tempfile()?);
                Ok(Self::Spooled(Arc::new(Spool { source, copy, length: AtomicU64::new(0) })))
            }
        }
    }

    pub fn open(&self) -> io::Result<File> {
        match self {
            Self::Seekable(file, offset) => {
                file.try_clone().and_then(|mut file| file.seek(SeekFrom::Start(*offset)).map(|_| file))
            }
            Self::Spooled(spool) => {
                let ((reader, mut writer), spool) = (narrow_pipe()?, spool.clone());
                // It ends with the input, or when the program has closed the pipe.
                std::thread::spawn(move || {
                    let blocks = (0..).map_while(|number| spool.block_at(number * BLOCK as u64).ok());
                    blocks.take_while(|block| !block.is_empty()).try_for_each(|block| writer.write_all(&block))
                });
                Ok(reader)
            }
        }
    }
}

/// A run's standard output and standard error.
pub struct Captured([File; 2]);

impl Captured {
    pub fn new() -> io::Result<Self> {
        Ok(Self([tempfile::tempfile()?, tempfile::tempfile()?]))
    }

    pub fn output(&self) -> io::Result<Output> {
        Ok(Output::Captured([self.0[0].try_clone()?, self.0[1].try_clone()?]))
    }

    fn reader(&self, stream: usize) -> io::Result<BufReader<&File>> {
        (&self.0[stream]).rewind().map(|()| BufReader::new(&self.0[stream]))
    }

    /// Where the two first differ, in words.
    pub fn difference(&self, other: &Self) -> io::Result<Option<String>> {
        for (stream, name) in ["standard output", "standard error"].into_iter().enumerate() {
            let (mut left, mut right, mut line) = (self.reader(stream)?, other.reader(stream)?, 1);
            loop {
                let (own, others) = (left.fill_buf()?, right.fill_buf()?);
                let same = own.iter().zip(others).take_while(|(own, other)| own == other).count();
                line += own[..same].iter().filter(|byte| **byte == b'\n').count();
                match same {
                    0 if own.is_empty() && others.is_empty() => break,
                    0 => return Ok(Some(format!("their {name} differs at line {line}"))),
                    _ => (left.consume(same), right.consume(same)),
                };
            }
        }
        Ok(None)
    }

    pub fn replay(&self, output: &mut dyn Write, errors: &mut dyn Write) -> io::Result<()> {
        io::copy(&mut self.reader(0)?, output).and_then(|_| output.flush())?;
        io::copy(&mut self.reader(1)?, errors).map(drop)
    }
}
