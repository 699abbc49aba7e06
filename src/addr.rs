//! Link-time addresses and their ranges. Addresses in a running process are plain `u64`, as in a register; only a
//! [`Bias`] turns one kind into the other.

use std::fmt;

/// An address as the linker assigned it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddr(pub u64);

impl FileAddr {
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl fmt::Display for FileAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(self, f)
    }
}

impl fmt::LowerHex for FileAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:#x}", self.0))
    }
}

impl serde::Serialize for FileAddr {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

impl<'de> serde::Deserialize<'de> for FileAddr {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        u64::from_str_radix(text.trim_start_matches("0x"), 16).map(Self).map_err(serde::de::Error::custom)
    }
}

/// How far from its link-time addresses a module was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bias(pub u64);

impl Bias {
    pub fn live(self, address: FileAddr) -> u64 {
        address.0.wrapping_add(self.0)
    }

    pub fn file(self, live: u64) -> FileAddr {
        FileAddr(live.wrapping_sub(self.0))
    }
}

/// A half-open range of addresses, kept as written: it may be empty or reversed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AddrRange {
    pub start: FileAddr,
    pub end: FileAddr,
}

impl AddrRange {
    pub const EVERYWHERE: Self = Self::new(0, u64::MAX);

    pub const fn new(start: u64, end: u64) -> Self {
        Self { start: FileAddr(start), end: FileAddr(end) }
    }

    pub fn sized(start: u64, size: u64) -> Self {
        Self::new(start, start.saturating_add(size))
    }

    pub fn contains(self, address: FileAddr) -> bool {
        self.start <= address && address < self.end
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        let both = Self { start: self.start.max(other.start), end: self.end.min(other.end) };
        if both.size() > 0 { Some(both) } else { None }
    }

    pub fn size(self) -> u64 {
        self.end.0.saturating_sub(self.start.0)
    }
}

impl fmt::Display for AddrRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}, {})", self.start, self.end)
    }
}

pub fn any_contains(ranges: &[AddrRange], address: FileAddr) -> bool {
    ranges.iter().any(|range| range.contains(address))
}

/// Finds the item whose range holds an address. The ranges are taken not to overlap.
#[derive(Clone)]
pub struct RangeMap<T>(Vec<(AddrRange, T)>);

impl<T> RangeMap<T> {
    pub fn find(&self, address: FileAddr) -> Option<&T> {
        let after = self.0.partition_point(|(range, _)| range.start <= address);
        self.0[..after].last().filter(|(range, _)| range.contains(address)).map(|(_, item)| item)
    }
}

impl<T> FromIterator<(AddrRange, T)> for RangeMap<T> {
    fn from_iter<I: IntoIterator<Item = (AddrRange, T)>>(items: I) -> Self {
        let mut items: Vec<_> = items.into_iter().filter(|(range, _)| range.size() > 0).collect();
        items.sort_by_key(|(range, _)| range.start);
        items.dedup_by_key(|(range, _)| range.start);
        Self(items)
    }
}
