//! Keeping what a run writes, to compare it with another's.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::sync::Arc;

use super::identity::key_of;
use crate::tracee::Output;

/// A run's standard output and standard error.
pub struct Captured(Arc<[File; 2]>);

#[derive(Debug, thiserror::Error)]
#[error("their {stream} differs at line {line}")]
pub struct Difference {
    stream: &'static str,
    line: usize,
}

impl Captured {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new([tempfile::tempfile()?, tempfile::tempfile()?])))
    }

    pub fn output(&self) -> Output {
        Output::Captured(self.0.clone())
    }

    fn reader(&self, stream: usize) -> io::Result<BufReader<&File>> {
        (&self.0[stream]).rewind().map(|()| BufReader::new(&self.0[stream]))
    }

    /// Where the two first differ.
    pub fn difference(&self, other: &Self) -> io::Result<Option<Difference>> {
        for (stream, name) in ["standard output", "standard error"].into_iter().enumerate() {
            let (mut left, mut right, mut line) = (self.reader(stream)?, other.reader(stream)?, 1);
            loop {
                let (own, others) = (left.fill_buf()?, right.fill_buf()?);
                let same = own.iter().zip(others).take_while(|(own, other)| own == other).count();
                line += own[..same].iter().filter(|byte| **byte == b'\n').count();
                match same {
                    0 if own.is_empty() && others.is_empty() => break,
                    0 => return Ok(Some(Difference { stream: name, line })),
                    _ => (left.consume(same), right.consume(same)),
                };
            }
        }
        Ok(None)
    }

    /// Whether the two have the same lines in some order.
    pub fn has_same_lines(&self, other: &Self) -> io::Result<bool> {
        let digest = |captured: &Self, stream| {
            let mut lines = captured.reader(stream)?.split(b'\n');
            lines.try_fold(0u64, |sum, line| Ok::<_, io::Error>(sum.wrapping_add(key_of(line?))))
        };
        Ok(digest(self, 0)? == digest(other, 0)? && digest(self, 1)? == digest(other, 1)?)
    }

    pub fn replay(&self, output: &mut dyn Write, errors: &mut dyn Write) -> io::Result<()> {
        io::copy(&mut self.reader(0)?, output).and_then(|_| output.flush())?;
        io::copy(&mut self.reader(1)?, errors).map(drop)
    }
}
