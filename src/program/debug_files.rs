//! Finding debug info that is not in the program's own file: by build ID, debuglink, dwz link, `.dwo` and `.dwp`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gimli::{Reader, SectionId};
use object::Object;

use super::elf::Elf;
use super::unit::{DebugFile, Unit};
use super::{Program, Slice};

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

pub(super) struct Debug<'a> {
    pub file: &'a DebugFile<'a>,
    /// The ELF file that holds the debug info, when it is not the program.
    pub separate: Option<Elf<'a>>,
    package: Option<gimli::DwarfPackage<Slice<'a>>>,
    packed_types: OnceLock<Vec<&'a DebugFile<'a>>>,
}

pub(super) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn slice(bytes: &[u8]) -> Slice<'_> {
    Slice::new(bytes, gimli::LittleEndian)
}

fn load<'a>(elf: &Elf<'a>, name: fn(SectionId) -> Option<&'static str>) -> Result<gimli::Dwarf<Slice<'a>>, String> {
    use SectionId::{DebugAranges, DebugMacinfo, DebugMacro, DebugNames};
    gimli::Dwarf::load(|id| match name(id) {
        // Sections that nothing reads are not worth inflating.
        Some(name) if !matches!(id, DebugAranges | DebugMacinfo | DebugMacro | DebugNames) => {
            elf.section(name).map(slice)
        }
        _ => Ok(slice(&[])),
    })
}

/// Finds the program's debug info. A failure gives the words that follow "has no debug info".
pub(super) fn find<'a>(program: &'a Program<'a>) -> Result<Debug<'a>, String> {
    let (separate, path) = if program.elf.has_section(".debug_info") {
        (None, program.real_path.clone())
    } else {
        let (elf, path) = find_separate(program)?;
        (Some(elf), path)
    };
    let elf = separate.as_ref().unwrap_or(&program.elf);
    let unreadable = |reason| format!(" that can be read ({reason})");
    let mut dwarf = load(elf, |id| Some(id.name())).map_err(unreadable)?;
    let mut shared = None;
    if let Some(found) = find_supplementary(program, elf, &path).map_err(unreadable)? {
        let open = || load(&found, |id| Some(id.name())).map_err(unreadable);
        dwarf.set_sup(open()?);
        shared = Some(DebugFile::keep(program, open()?, None, None));
    }
    Ok(Debug {
        file: DebugFile::keep(program, dwarf, shared, None),
        package: find_package(program),
        separate,
        packed_types: OnceLock::new(),
    })
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(format!("{SYSTEM_DEBUG_FOLDER}/.build-id/{first:02x}/{}.debug", hex::encode(rest)).into())
}

fn find_separate<'a>(program: &'a Program<'a>) -> Result<(Elf<'a>, PathBuf), String> {
    let id = program.elf.file.build_id().ok().flatten();
    let link = program.elf.file.gnu_debuglink().ok().flatten();
    let folder = program.real_path.parent().unwrap_or(Path::new("/"));
    let system = Path::new(SYSTEM_DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
    let linked = link.map(|(name, _)| [folder.into(), folder.join(".debug"), system].map(|at| at.join(path_of(name))));
    let mut failure = link.map(|(name, _)| format!(" (its debug file {} was not found)", path_of(name).display()));
    for path in id.and_then(by_build_id).into_iter().chain(linked.into_iter().flatten()) {
        let Ok(elf) = Elf::open(program.loader, &path) else { continue };
        let belongs = match (id, elf.file.build_id().ok().flatten()) {
            (Some(wanted), Some(found)) => wanted == found,
            _ => link.is_some_and(|(_, checksum)| checksum == crc32fast::hash(elf.file.data())),
        };
        if !belongs {
            failure = Some(format!(" ({} is from another build)", path.display()));
        } else if elf.has_section(".debug_info") {
            return Ok((elf, path));
        }
    }
    Err(failure.unwrap_or_default())
}

/// The name and identity in a `.debug_sup` section (DWARF 5, 7.3.6).
fn supplementary_link<'a>(elf: &Elf<'a>) -> Option<(&'a [u8], &'a [u8])> {
    let mut section = slice(elf.section(".debug_sup").ok()?.get(3..)?);
    let name = section.read_null_terminated_slice().ok()?;
    let size = section.read_uleb128().ok()?;
    Some((name.slice(), section.slice().get(..size as usize)?))
}

/// The file into which dwz moved what several programs share.
fn find_supplementary<'a>(program: &'a Program<'a>, elf: &Elf<'a>, path: &Path) -> Result<Option<Elf<'a>>, String> {
    let link = elf.file.gnu_debugaltlink().ok().flatten().or_else(|| supplementary_link(elf));
    let Some((name, id)) = link.filter(|(name, _)| !name.is_empty()) else { return Ok(None) };
    let named = path.canonicalize().unwrap_or(path.into()).with_file_name("").join(path_of(name));
    let identity = |elf: &Elf<'a>| supplementary_link(elf).map(|link| link.1).or(elf.file.build_id().ok().flatten());
    let mut candidates = [Some(named), by_build_id(id)].into_iter().flatten();
    let found =
        candidates.find_map(|path| Elf::open(program.loader, &path).ok().filter(|elf| identity(elf) == Some(id)));
    found.map(Some).ok_or(format!("its shared part {} is missing or from another build", path_of(name).display()))
}

fn find_package<'a>(program: &'a Program<'a>) -> Option<gimli::DwarfPackage<Slice<'a>>> {
    let mut path = program.real_path.clone().into_os_string();
    path.push(".dwp");
    let elf = Elf::open(program.loader, path.as_ref()).ok()?;
    let section = |id: SectionId| -> Result<_, Box<dyn std::error::Error>> {
        Ok(slice(id.dwo_name().map_or(Ok(&[][..]), |name| elf.section(name))?))
    };
    let package = gimli::DwarfPackage::load(section, slice(&[]));
    package.map_err(|error| program.note_damage(format!("its .dwp file cannot be read: {error}"))).ok()
}

/// The unit that holds a skeleton unit's DIEs.
pub(super) fn find_split<'a>(skeleton: &'a Unit<'a>, id: gimli::DwoId) -> Result<&'a Unit<'a>, String> {
    let (program, parent) = (skeleton.program, &skeleton.file.dwarf);
    let unit_in = |dwarf| {
        let file = DebugFile::keep(program, dwarf, None, Some(skeleton));
        file.code_units().filter_map(|number| file.unit(program, number)).find(|unit| unit.raw.dwo_id == Some(id))
    };
    let package = program.debug().ok().and_then(|debug| debug.package.as_ref());
    if let Some(unit) = package.and_then(|package| package.find_cu(id, parent).ok()?).and_then(unit_in) {
        return Ok(unit);
    }
    let name = skeleton.raw.dwo_name().ok().flatten().and_then(|name| parent.attr_string(&skeleton.raw, name).ok());
    let name = path_of(name.map_or(&[], |name| name.slice()));
    let beside = |name: &Path| program.real_path.with_file_name("").join(name);
    let candidates =
        [skeleton.folder().join(name), beside(name), beside(name.file_name().unwrap_or_default().as_ref())];
    let found = candidates.iter().find_map(|path| {
        let mut dwarf = load(&Elf::open(program.loader, path).ok()?, SectionId::dwo_name).ok()?;
        dwarf.make_dwo(parent);
        unit_in(dwarf)
    });
    found.ok_or(format!("{} is missing or from another build; put it beside the program", name.display()))
}

/// The part of the `.dwp` file that holds a type unit.
pub(super) fn find_packed_type<'a>(
    skeleton: &'a Unit<'a>,
    signature: gimli::DebugTypeSignature,
) -> Option<&'a DebugFile<'a>> {
    let package = skeleton.program.debug().ok()?.package.as_ref()?;
    let dwarf = package.find_tu(signature, &skeleton.file.dwarf).ok()??;
    Some(DebugFile::keep(skeleton.program, dwarf, None, Some(skeleton)))
}

/// Every type unit in the `.dwp` file, for finding a type by its name.
pub(super) fn packed_type_units<'a>(skeleton: &'a Unit<'a>) -> Vec<&'a DebugFile<'a>> {
    let Ok(Debug { package: Some(package), packed_types, .. }) = skeleton.program.debug() else { return Vec::new() };
    let open = |row| {
        let dwarf = package.tu_sections(row, &skeleton.file.dwarf).ok()?;
        Some(DebugFile::keep(skeleton.program, dwarf, None, Some(skeleton)))
    };
    packed_types.get_or_init(|| (1..=package.tu_index.unit_count()).map_while(open).collect()).clone()
}
