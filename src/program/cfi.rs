//! Call frame information, and the exception tables that hang from it.

use std::sync::OnceLock;

use elsa::sync::FrozenMap;
use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, Reader, UnwindSection};

use super::ops::{Context, Expression};
use super::{Program, Slice};
use crate::addr::{AddrRange, FileAddr, RangeMap};
use crate::x86::Reg;

type Description<'a> = gimli::FrameDescriptionEntry<Slice<'a>>;

pub enum CfaRule<'a> {
    Register { reg: Reg, offset: i64 },
    Expression(Expression<'a>),
}

/// Where the caller's value of a register is.
pub enum RegisterRule<'a> {
    Undefined,
    At(i64),
    Is(i64),
    In(Reg),
    AtExpression(Expression<'a>),
    IsExpression(Expression<'a>),
}

/// How to unwind from the addresses in `range`.
pub struct UnwindRow<'a> {
    range: AddrRange,
    pub cfa: CfaRule<'a>,
    pub registers: Vec<(Reg, RegisterRule<'a>)>,
    /// Whether this is the code that a signal's handler returns to.
    pub is_signal_frame: bool,
}

impl<'a> UnwindRow<'a> {
    #[inline]
    pub fn rule_for(&self, reg: Reg) -> Option<&RegisterRule<'a>> {
        self.registers.iter().find(|(own, _)| *own == reg).map(|(_, rule)| rule)
    }
}

pub struct CallFrames<'a> {
    program: &'a Program<'a>,
    bases: BaseAddresses,
    eh_frame: EhFrame<Slice<'a>>,
    search_table: Option<gimli::ParsedEhFrameHdr<Slice<'a>>>,
    /// This index is built only for a file with no search table.
    eh_index: OnceLock<RangeMap<Description<'a>>>,
    debug_frame: OnceLock<(DebugFrame<Slice<'a>>, RangeMap<Description<'a>>)>,
    /// The rows are kept by the first address of their description.
    rows: FrozenMap<u64, Vec<UnwindRow<'a>>>,
}

impl<'a> CallFrames<'a> {
    pub(super) fn new(program: &'a Program<'a>) -> Self {
        let elf = &program.elf;
        let bases = BaseAddresses::default()
            .set_eh_frame(elf.section_address(".eh_frame"))
            .set_eh_frame_hdr(elf.section_address(".eh_frame_hdr"))
            .set_text(elf.section_address(".text"))
            .set_got(elf.section_address(".got"));
        let section = |name| elf.section(name).map_err(|reason| program.note_damage(reason)).unwrap_or_default();
        Self {
            program,
            eh_frame: EhFrame::new(section(".eh_frame"), gimli::LittleEndian),
            search_table: gimli::EhFrameHdr::new(section(".eh_frame_hdr"), gimli::LittleEndian).parse(&bases, 8).ok(),
            bases,
            eh_index: OnceLock::new(),
            debug_frame: OnceLock::new(),
            rows: FrozenMap::new(),
        }
    }

    fn index<S: UnwindSection<Slice<'a>>>(&self, section: &S) -> RangeMap<Description<'a>> {
        let mut entries = section.entries(&self.bases);
        let descriptions = std::iter::from_fn(|| entries.next().transpose()).filter_map(|entry| match entry {
            Ok(CieOrFde::Cie(_)) => None,
            Ok(CieOrFde::Fde(partial)) => self.checked(partial.parse(S::cie_from_offset)),
            Err(error) => self.checked(Err(error)),
        });
        let live = descriptions.filter(|found| self.program.elf.is_code(FileAddr(found.initial_address())));
        live.map(|found| (AddrRange::sized(found.initial_address(), found.len()), found)).collect()
    }

    fn checked<T>(&self, result: gimli::Result<T>) -> Option<T> {
        result.map_err(|error| self.program.note_damage(format!("the call frame information is damaged: {error}"))).ok()
    }

    fn eh_description(&self, address: FileAddr) -> Option<Description<'a>> {
        match self.search_table.as_ref().and_then(|header| header.table()) {
            Some(table) => table.fde_for_address(&self.eh_frame, &self.bases, address.0, EhFrame::cie_from_offset).ok(),
            None => self.eh_index.get_or_init(|| self.index(&self.eh_frame)).find(address).cloned(),
        }
    }

    pub fn row_at(&'a self, address: FileAddr) -> Option<&'a UnwindRow<'a>> {
        let rows = self.rows_around(address);
        rows.get(rows.partition_point(|row| row.range.end <= address)).filter(|row| row.range.contains(address))
    }

    /// All the rows of the description that covers an address.
    pub fn rows_around(&'a self, address: FileAddr) -> &'a [UnwindRow<'a>] {
        match self.eh_description(address) {
            Some(description) => self.rows_of(&self.eh_frame, &description),
            None => {
                let (section, index) = self.debug_frame.get_or_init(|| {
                    let separate = self.program.debug().ok().and_then(|debug| debug.separate.as_ref());
                    let bytes = separate.unwrap_or(&self.program.elf).section(".debug_frame").unwrap_or_default();
                    let section = DebugFrame::new(bytes, gimli::LittleEndian);
                    (section, self.index(&section))
                });
                index.find(address).map_or(&[], |description| self.rows_of(section, description))
            }
        }
    }

    fn rows_of<S: UnwindSection<Slice<'a>>>(
        &'a self,
        section: &S,
        description: &Description<'a>,
    ) -> &'a [UnwindRow<'a>] {
        let key = description.initial_address();
        self.rows.get(&key).unwrap_or_else(|| {
            self.rows.insert(key, self.checked(self.read_rows(section, description)).unwrap_or_default())
        })
    }

    fn read_rows<S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        description: &Description<'a>,
    ) -> gimli::Result<Vec<UnwindRow<'a>>> {
        use gimli::RegisterRule as Raw;
        let decode = |expression: &gimli::UnwindExpression<usize>| {
            expression.get(section).map(|found| Expression::decode(found.0.slice(), Context::default()))
        };
        let mut context = gimli::UnwindContext::new();
        let mut table = description.rows(section, &self.bases, &mut context)?;
        let mut rows = Vec::new();
        while let Some(row) = table.next_row()? {
            let cfa = match row.cfa() {
                gimli::CfaRule::RegisterAndOffset { register, offset } => {
                    CfaRule::Register { reg: Reg(register.0), offset: *offset }
                }
                gimli::CfaRule::Expression(expression) => CfaRule::Expression(decode(expression)?),
            };
            let mut registers = Vec::new();
            for (register, rule) in row.registers() {
                let rule = match rule {
                    Raw::SameValue => RegisterRule::In(Reg(register.0)),
                    Raw::Offset(offset) => RegisterRule::At(*offset),
                    Raw::ValOffset(offset) => RegisterRule::Is(*offset),
                    Raw::Register(other) => RegisterRule::In(Reg(other.0)),
                    Raw::Expression(expression) => RegisterRule::AtExpression(decode(expression)?),
                    Raw::ValExpression(expression) => RegisterRule::IsExpression(decode(expression)?),
                    _ => RegisterRule::Undefined,
                };
                registers.push((Reg(register.0), rule));
            }
            let range = AddrRange::new(row.start_address(), row.end_address());
            rows.push(UnwindRow { range, cfa, registers, is_signal_frame: description.is_signal_trampoline() });
        }
        Ok(rows)
    }

    /// Where exceptions can land in the code that starts at an address.
    pub fn landing_pads(&self, code: FileAddr) -> Vec<FileAddr> {
        let table = self.eh_description(code).and_then(|description| {
            let address = FileAddr(description.lsda()?.direct().ok()?);
            Some((address, self.program.elf.bytes_at(address)?, FileAddr(description.initial_address())))
        });
        table.and_then(|(address, bytes, start)| read_landing_pads(address, bytes, start).ok()).unwrap_or_default()
    }
}

/// Reads the call-site table of an Itanium ABI exception table.
fn read_landing_pads(address: FileAddr, bytes: &[u8], mut base: FileAddr) -> gimli::Result<Vec<FileAddr>> {
    let value = |input: &mut Slice<'_>, encoding: gimli::DwEhPe| match encoding.format() {
        gimli::DW_EH_PE_uleb128 => input.read_uleb128(),
        gimli::DW_EH_PE_udata4 => input.read_u32().map(u64::from),
        gimli::DW_EH_PE_sdata4 => input.read_i32().map(|value| value as u64),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => input.read_u64(),
        _ => Err(gimli::Error::UnknownPointerEncoding(encoding)),
    };
    let mut input = Slice::new(bytes, gimli::LittleEndian);
    let base_encoding = gimli::DwEhPe(input.read_u8()?);
    if !base_encoding.is_absent() {
        let from = if base_encoding.application() == gimli::DW_EH_PE_pcrel { address.plus(1) } else { FileAddr(0) };
        base = from.plus(value(&mut input, base_encoding)?);
    }
    if !gimli::DwEhPe(input.read_u8()?).is_absent() {
        input.read_uleb128()?;
    }
    let encoding = gimli::DwEhPe(input.read_u8()?);
    let size = input.read_uleb128()?;
    let mut sites = input.split(size as usize)?;
    let mut pads = Vec::new();
    while !sites.is_empty() {
        let _start = value(&mut sites, encoding)?;
        let _size = value(&mut sites, encoding)?;
        let pad = value(&mut sites, encoding)?;
        sites.read_uleb128()?;
        if pad != 0 {
            pads.push(base.plus(pad));
        }
    }
    Ok(pads)
}
