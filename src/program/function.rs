//! Functions that have code, with the tree of blocks and inlined calls inside each.

use std::sync::OnceLock;

use gimli::constants as dw;
use rustc_hash::FxHashSet;

use super::calls::CallSite;
use super::die::{Die, DieId, Entry, Lineage};
use super::lines::{SourceLine, View};
use super::location::Location;
use super::ops::{Expression, Op, OpKind};
use super::types::{Shape, Type, TypeRef};
use super::unit::{Language, Unit};
use super::variable::Variable;
use crate::addr::{AddrRange, FileAddr, any_contains};

/// One out-of-line copy of a function. Hot and cold parts are ranges of the same function.
pub struct Function<'a> {
    pub die: Die<'a>,
    pub entry: FileAddr,
    pub ranges: Vec<AddrRange>,
    body: OnceLock<Body<'a>>,
    is_optimized: OnceLock<bool>,
    pub(super) prologue_end: OnceLock<FileAddr>,
}

pub struct Body<'a> {
    pub frame_base: Location<'a>,
    /// Parents come before their children, and the function's own scope is first.
    scopes: Vec<ScopeData<'a>>,
    pub call_sites: Vec<CallSite<'a>>,
}

/// A function as the source has it: the physical one, or one inlined into it.
pub struct Routine<'a> {
    /// The name includes its namespaces and classes.
    pub name: String,
    pub linkage_name: Option<String>,
    pub origin: Die<'a>,
    pub language: Language,
    pub declared_at: Option<SourceLine<'a>>,
    /// An inlined copy has the line that calls it.
    pub called_at: Option<SourceLine<'a>>,
    /// A copy that GCC inlined has the place of its first statement.
    pub entered_at: Option<(FileAddr, View)>,
}

struct ScopeData<'a> {
    parent: Option<usize>,
    /// One past the last scope inside this one.
    end: usize,
    ranges: Vec<AddrRange>,
    /// This is `None` for a block.
    routine: Option<Routine<'a>>,
    variables: Vec<Variable<'a>>,
    /// Globals that it declares again, which hide outer locals.
    externs: Vec<String>,
    /// GNU C's nested functions.
    nested: Vec<Die<'a>>,
}

/// A function's body, a block in it, or an inlined call.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub function: &'a Function<'a>,
    number: usize,
}

/// Tells an instruction from every other, whichever module it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InstructionId(DieId, FileAddr);

impl PartialEq for Scope<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.function, other.function) && self.number == other.number
    }
}

impl<'a> Function<'a> {
    /// Gives `None` if the linker discarded the code.
    pub(super) fn new(entry: &Entry<'a>) -> Option<Self> {
        let ranges: Vec<AddrRange> = entry.ranges().into_iter().filter(|range| range.size() > 0).collect();
        let first = ranges.first()?.start;
        let start = entry.address(dw::DW_AT_entry_pc).filter(|&stated| any_contains(&ranges, stated)).unwrap_or(first);
        Some(Self {
            die: entry.die(),
            entry: start,
            ranges,
            body: OnceLock::new(),
            is_optimized: OnceLock::new(),
            prologue_end: OnceLock::new(),
        })
    }

    pub fn id(&self) -> DieId {
        self.die.id()
    }

    pub fn instruction_id(&self, address: FileAddr) -> InstructionId {
        InstructionId(self.id(), address)
    }

    pub fn unit(&self) -> &'a Unit<'a> {
        self.die.unit
    }

    pub fn contains(&self, address: FileAddr) -> bool {
        any_contains(&self.ranges, address)
    }

    #[inline]
    pub fn body(&'a self) -> &'a Body<'a> {
        self.body.get_or_init(|| Body::read(self))
    }

    /// Whether the function was optimized. An attribute or a pragma can give it another level than its unit's.
    pub fn is_optimized(&'a self) -> bool {
        *self.is_optimized.get_or_init(|| {
            if !self.unit().producer.is_gcc() {
                return self.unit().is_optimized();
            }
            // GCC describes calls, and tracks variables, only where it optimizes.
            let mut locations = self.scopes().flat_map(Scope::variables).map(Variable::location);
            let is_tracked = !self.body().call_sites.is_empty() || locations.any(|location| location.is_list);
            is_tracked || (self.unit().is_optimized() && !self.stores_its_parameters())
        })
    }

    /// Whether there are parameters, and all are in the frame that the function itself sets up.
    fn stores_its_parameters(&'a self) -> bool {
        let is_stored = |parameter: &Variable<'a>| {
            let expression = parameter.location().at(self.entry, View::LAST);
            matches!(expression.map(|found| &found.ops[..]), Some([Op { kind: OpKind::FrameOffset(..0), .. }]))
        };
        let mut parameters = self.root().variables().iter().filter(|variable| variable.is_parameter).peekable();
        parameters.peek().is_some() && parameters.all(is_stored)
    }

    /// Gives `None` for a function that returns nothing.
    pub fn return_type(&'a self) -> Option<&'a Type<'a>> {
        let ty = TypeRef::of(self.die.read()?.lineage().with(dw::DW_AT_type)?).get();
        if ty.size == Some(0) || matches!(ty.shape(), Shape::Void) { None } else { Some(ty) }
    }

    pub fn is_external(&self) -> bool {
        self.die.read().is_some_and(|entry| entry.lineage().flag(dw::DW_AT_external))
    }

    /// Whether it may be passed more than its parameters.
    pub fn is_variadic(&self) -> bool {
        let has_ellipsis =
            |entry: &Entry<'a>| entry.children().iter().any(|child| child.tag() == dw::DW_TAG_unspecified_parameters);
        self.die.read().is_none_or(|entry| entry.lineage().entries().iter().any(has_ellipsis))
    }

    /// Whether the debug info says that it does not follow the calling convention.
    pub fn is_marked_uncallable(&self) -> bool {
        self.die.read().is_some_and(|entry| entry.lineage().with(dw::DW_AT_calling_convention).is_some())
    }

    /// Whether it takes its arguments and gives its result as its type says. LLVM marks a function whose signature it has
    /// changed, and GCC gives such a clone a name with a dot.
    pub fn keeps_its_signature(&'a self) -> bool {
        !self.is_marked_uncallable()
            && !self.unit().program.elf.symbol_at(self.entry).is_some_and(|name| name.contains('.'))
    }

    /// For a nested function that can reach its parent's frame, how it finds that frame's base.
    pub fn static_link(&'a self) -> Option<Expression<'a>> {
        self.die.read()?.expression(dw::DW_AT_static_link)
    }

    /// The scope that such a function is written in.
    pub fn enclosing(&'a self) -> Option<Scope<'a>> {
        self.static_link()?;
        let mut scopes = self.unit().functions().iter().flat_map(Self::scopes);
        scopes.find(|scope| scope.data().nested.contains(&self.die))
    }

    pub fn root(&'a self) -> Scope<'a> {
        Scope { function: self, number: 0 }
    }

    pub fn name(&'a self) -> &'a str {
        &self.root().routine().name
    }

    pub fn scopes(&'a self) -> impl Iterator<Item = Scope<'a>> {
        (0..self.body().scopes.len()).map(|number| Scope { function: self, number })
    }

    /// The innermost scope that holds an address.
    pub fn scope_at(&'a self, address: FileAddr) -> Scope<'a> {
        self.root().innermost(address)
    }
}

impl<'a> Scope<'a> {
    fn data(self) -> &'a ScopeData<'a> {
        &self.function.body().scopes[self.number]
    }

    /// Tells it from every other scope, whichever module it is in.
    pub fn id(self) -> (DieId, usize) {
        (self.function.id(), self.number)
    }

    pub fn ranges(self) -> &'a [AddrRange] {
        &self.data().ranges
    }

    pub fn contains(self, address: FileAddr) -> bool {
        any_contains(self.ranges(), address)
    }

    pub fn variables(self) -> &'a [Variable<'a>] {
        &self.data().variables
    }

    pub fn declares_extern(self, name: &str) -> bool {
        self.data().externs.iter().any(|own| own == name)
    }

    pub fn parent(self) -> Option<Self> {
        self.data().parent.map(|number| Self { number, ..self })
    }

    /// This scope and all around it, through inlined calls.
    pub fn outwards(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |scope| scope.parent())
    }

    /// This scope and all inside it.
    pub fn inwards(self) -> impl Iterator<Item = Self> {
        (self.number..self.data().end).map(move |number| Self { number, ..self })
    }

    /// The scopes whose names are visible here: this one, out to the body of its routine.
    pub fn visible(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |scope| if scope.is_routine() { None } else { scope.parent() })
    }

    /// The scope, this or one around it, that declares a variable.
    pub fn declaring(self, variable: &Variable<'a>) -> Option<Self> {
        self.outwards().find(|scope| scope.variables().iter().any(|own| std::ptr::eq(own, variable)))
    }

    pub fn is_routine(self) -> bool {
        self.data().routine.is_some()
    }

    /// The outermost scope of the routine that this one is in.
    pub fn routine_scope(self) -> Self {
        self.visible().last().unwrap_or(self)
    }

    pub fn routine(self) -> &'a Routine<'a> {
        self.outwards().find_map(|scope| scope.data().routine.as_ref()).expect("a function's own scope is a routine")
    }

    /// The innermost scope inside this one that holds an address, or this one.
    pub fn innermost(self, address: FileAddr) -> Self {
        // GCC's blocks do not always cover the calls inlined into them, so no subtree can be passed over.
        self.inwards().filter(|scope| scope.contains(address)).last().unwrap_or(self)
    }
}

impl<'a> Routine<'a> {
    fn new(lineage: &Lineage<'a>) -> Self {
        let (own, linkage_name) = (lineage.own(), lineage.linkage_name());
        let demangled = || Some(addr2line::demangle_auto(linkage_name.clone()?, None).into_owned());
        let view = own.number(dw::DW_AT_GNU_entry_view).unwrap_or(0);
        // A unit made by LTO mixes languages; one made by dwz states none.
        let declaring_unit = lineage.root().unit;
        let language =
            if declaring_unit.producer.text.is_empty() { own.unit.language } else { declaring_unit.language };
        Self {
            name: lineage.qualified_name().or_else(demangled).unwrap_or_else(|| "<unnamed>".into()),
            linkage_name: linkage_name.map(Into::into),
            origin: lineage.root().die(),
            language,
            declared_at: lineage.declared_at(),
            called_at: own.source_line(dw::DW_AT_call_file, dw::DW_AT_call_line),
            entered_at: own.address(dw::DW_AT_entry_pc).map(|address| (address, View(view as u32))),
        }
    }
}

fn is_variable(entry: &Entry<'_>) -> bool {
    matches!(entry.tag(), dw::DW_TAG_variable | dw::DW_TAG_formal_parameter | dw::DW_TAG_constant)
        && !entry.flag(dw::DW_AT_declaration)
}

impl<'a> Body<'a> {
    fn read(function: &'a Function<'a>) -> Self {
        let entry = function.die.read().expect("the index has read this DIE");
        let mut body = Self {
            frame_base: Location::read(&entry, dw::DW_AT_frame_base),
            scopes: Vec::new(),
            call_sites: Vec::new(),
        };
        let mut origins = vec![body.open_scope(None, entry)];
        function.unit().checked("a function", body.read_children(function.die, &mut origins));
        for (number, origin) in origins.into_iter().enumerate().rev() {
            body.add_omitted_variables(number, origin);
            if let Some(parent) = body.scopes[number].parent {
                body.scopes[parent].end = body.scopes[parent].end.max(body.scopes[number].end);
            }
        }
        body.call_sites.sort_by_key(|site| site.return_address);
        body
    }

    fn read_children(&mut self, die: Die<'a>, origins: &mut Vec<Option<Entry<'a>>>) -> gimli::Result<()> {
        let mut cursor = die.unit.raw.entries_at_offset(die.offset)?;
        cursor.next_dfs()?;
        // For each depth, the scope that DIEs there belong to; `None` inside types and nested functions.
        let mut owners = vec![Some(0)];
        while let Some(raw) = cursor.next_dfs()?.filter(|raw| raw.depth > 0) {
            owners.truncate(raw.depth as usize);
            let mut owner_of_children = None;
            if let Some(&Some(owner)) = owners.last() {
                let entry = Entry { unit: die.unit, raw: raw.clone() };
                match raw.tag {
                    dw::DW_TAG_lexical_block | dw::DW_TAG_try_block | dw::DW_TAG_catch_block
                        if !entry.has(dw::DW_AT_low_pc)
                            && !entry.has(dw::DW_AT_ranges)
                            && !entry.has(dw::DW_AT_abstract_origin) =>
                    {
                        owner_of_children = Some(owner);
                    }
                    dw::DW_TAG_GNU_formal_parameter_pack => owner_of_children = Some(owner),
                    dw::DW_TAG_lexical_block
                    | dw::DW_TAG_try_block
                    | dw::DW_TAG_catch_block
                    | dw::DW_TAG_inlined_subroutine => {
                        owner_of_children = Some(self.scopes.len());
                        origins.push(self.open_scope(Some(owner), entry));
                    }
                    dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site => self.call_sites.push(CallSite::new(&entry)),
                    _ if is_variable(&entry) => self.scopes[owner].variables.push(Variable::new(entry)),
                    dw::DW_TAG_variable => self.scopes[owner].externs.extend(entry.lineage().name().map(Into::into)),
                    dw::DW_TAG_subprogram => self.scopes[owner].nested.push(entry.die()),
                    _ => {}
                }
            }
            owners.push(owner_of_children);
        }
        Ok(())
    }

    /// Adds a scope, and returns the abstract one that it is a copy of.
    fn open_scope(&mut self, parent: Option<usize>, entry: Entry<'a>) -> Option<Entry<'a>> {
        let is_routine = parent.is_none() || entry.tag() == dw::DW_TAG_inlined_subroutine;
        let ranges = entry.ranges();
        let is_copy = entry.has(dw::DW_AT_abstract_origin);
        let lineage = entry.lineage();
        let routine = is_routine.then(|| Routine::new(&lineage));
        self.scopes.push(ScopeData {
            parent,
            end: self.scopes.len() + 1,
            ranges,
            routine,
            variables: Vec::new(),
            externs: Vec::new(),
            nested: Vec::new(),
        });
        if is_copy { lineage.entries().get(1).cloned() } else { None }
    }

    /// A copy may leave out variables that it optimized away. They are still in scope, and still hide outer names.
    fn add_omitted_variables(&mut self, number: usize, origin: Option<Entry<'a>>) {
        let Some(origin) = origin else { return };
        let inside = &self.scopes[number..self.scopes[number].end];
        let present: FxHashSet<_> =
            inside.iter().flat_map(|scope| &scope.variables).map(|known| known.origin.id()).collect();
        let declared = origin.children().into_iter().filter(is_variable).map(Variable::new);
        self.scopes[number].variables.extend(declared.filter(|variable| !present.contains(&variable.origin.id())));
    }
}
