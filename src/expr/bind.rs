//! Giving an expression its variables and types at one place in the program.

use std::cell::Cell;

use super::Expr;
use super::ast::{Ast, Literal, TypeName, Unary};
use super::parse::SIZE_OF_CONTAINER;
use crate::eval::Failure;
use crate::eval::modules::Modules;
use crate::eval::object::Object;
use crate::number::{Arithmetic, Comparison, Kind, Number};
use crate::program::containers::Container;
use crate::program::function::Scope;
use crate::program::location::Location;
use crate::program::stops::Point;
use crate::program::types::{Builtin, Flavor, Member, Shape, Type};
use crate::program::unit::Language;
use crate::program::variable::Variable;
use crate::syntax::did_you_mean;

/// Anonymous members and base classes are not searched deeper than this, in case they are cyclic.
const MAX_MEMBER_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BindError {
    #[error("no variable named `{0}` is in scope")]
    UnknownName(String),
    #[error("{0}")]
    Invalid(String),
}

/// An expression whose every part has a type, with all conversions written out.
#[derive(Clone)]
pub struct Bound<'a> {
    pub ty: &'a Type<'a>,
    pub node: Node<'a>,
}

#[derive(Clone)]
pub enum Node<'a> {
    Variable(&'a Variable<'a>, &'a Location<'a>),
    /// A local of the function that this one is nested in, with the link to that function's frame.
    Enclosing(Scope<'a>, &'a Variable<'a>, &'a Location<'a>),
    Constant(Number),
    /// A value that was read earlier, or the reason why it could not be.
    Held(Result<Object<'a>, Failure>),
    Member(Box<Bound<'a>>, &'a Member<'a>),
    /// The fields of a Rust enum, if it holds this variant.
    Variant(Box<Bound<'a>>, &'a Member<'a>),
    /// An element of an array, or of what a pointer points into.
    Index(Box<[Bound<'a>; 2]>),
    /// An element of a standard vector or string, and the number of its elements.
    Element(Box<[Bound<'a>; 2]>, &'a Container<'a>),
    Length(Box<Bound<'a>>, &'a Container<'a>),
    /// An index, if it is below a length.
    InBounds(Box<[Bound<'a>; 2]>),
    Deref(Box<Bound<'a>>),
    AddressOf(Box<Bound<'a>>),
    SizeOf(&'a Type<'a>),
    /// Out of range, a float gives no integer in C, and the nearest in Rust.
    Convert {
        operand: Box<Bound<'a>>,
        saturates: bool,
    },
    Negate(Box<Bound<'a>>),
    Complement(Box<Bound<'a>>),
    Arithmetic(Arithmetic, Box<[Bound<'a>; 2]>),
    Compare(Comparison, Box<[Bound<'a>; 2]>),
    Conditional(Box<[Bound<'a>; 3]>),
    /// The first operand if it compares so with the second, and else the second.
    Extreme(Comparison, Box<[Bound<'a>; 2]>),
    Recurrence(Box<Recurrence<'a>>),
}

/// Only whoever counts the loop's iterations can tell a recurrence's value, and sets it before each evaluation.
#[derive(Clone)]
pub struct Recurrence<'a> {
    pub terms: Vec<Bound<'a>>,
    pub line: Option<u32>,
    pub value: Cell<Option<Number>>,
}

impl BindError {
    fn unsupported(ty: &Type<'_>, what: &str) -> Self {
        Self::Invalid(format!("the type `{ty}` is not supported: dwcheck cannot evaluate {what}"))
    }
}

impl<'a> Bound<'a> {
    pub fn variable(variable: &'a Variable<'a>) -> Self {
        Self { ty: variable.ty(), node: Node::Variable(variable, variable.location()) }
    }

    pub fn children(&self) -> &[Self] {
        match &self.node {
            Node::Variable(..) | Node::Enclosing(..) | Node::Constant(_) | Node::Held(_) | Node::SizeOf(_) => &[],
            Node::Member(inner, _)
            | Node::Variant(inner, _)
            | Node::Length(inner, _)
            | Node::Convert { operand: inner, .. } => std::slice::from_ref(inner),
            Node::Deref(inner) | Node::AddressOf(inner) | Node::Negate(inner) | Node::Complement(inner) => {
                std::slice::from_ref(inner)
            }
            Node::Index(pair)
            | Node::Element(pair, _)
            | Node::InBounds(pair)
            | Node::Arithmetic(_, pair)
            | Node::Compare(_, pair)
            | Node::Extreme(_, pair) => &pair[..],
            Node::Recurrence(recurrence) => &recurrence.terms,
            Node::Conditional(parts) => &parts[..],
        }
    }

    /// The variables that it reads, in order, each once and with the location that is used for it.
    pub fn variables(&self) -> Vec<(&'a Variable<'a>, &'a Location<'a>)> {
        let mut found =
            if let Node::Variable(variable, location) = self.node { vec![(variable, location)] } else { Vec::new() };
        for inner in self.children().iter().flat_map(Self::variables) {
            if !found.iter().any(|known| std::ptr::eq(known.0, inner.0)) {
                found.push(inner);
            }
        }
        found
    }

    /// This expression and all inside it, operands first.
    pub fn nodes(&self) -> Vec<&Self> {
        self.children().iter().flat_map(Self::nodes).chain([self]).collect()
    }

    pub(super) fn kind(&self) -> Result<Kind, BindError> {
        self.ty.scalar.ok_or_else(|| BindError::Invalid(format!("a value of type `{}` is not a number", self.ty)))
    }

    pub(super) fn pointee(&self) -> Option<&'a Type<'a>> {
        if let Shape::Pointer { target, .. } = self.ty.shape() { Some(target.get()) } else { None }
    }

    pub(super) fn member(self, member: &'a Member<'a>) -> Self {
        Self { ty: member.ty.get(), node: Node::Member(Box::new(self), member) }
    }

    /// Undoes [`Self::without_reference`].
    pub fn with_reference(self) -> Self {
        match self.node {
            Node::Deref(inner) if matches!(inner.ty.shape(), Shape::Pointer { is_reference: true, .. }) => *inner,
            _ => self,
        }
    }

    /// A C++ reference stands for what it refers to.
    pub fn without_reference(self) -> Self {
        match self.ty.shape() {
            Shape::Pointer { target, is_reference: true } => {
                Self { ty: target.get(), node: Node::Deref(Box::new(self)) }
            }
            _ => self,
        }
    }
}

/// The place whose names an expression uses.
#[derive(Clone, Copy)]
pub struct Binder<'b, 'a> {
    pub point: Point<'a>,
    pub modules: &'b Modules<'a>,
    /// A variable whose own location is not to be used, and the one to use.
    pub replacement: Option<(&'a Variable<'a>, &'a Location<'a>)>,
    /// Variables that their names mean even where others hide them.
    pub pinned: &'b [&'a Variable<'a>],
    /// Values that have names of the user's own.
    pub given: &'b [(String, Bound<'a>)],
    /// The kind in which recurrences wrap, where they are allowed.
    pub recurrence_kind: Option<Kind>,
}

pub(super) type BindResult<'a> = Result<Bound<'a>, BindError>;

impl<'b, 'a> Binder<'b, 'a> {
    pub fn new(point: Point<'a>, modules: &'b Modules<'a>) -> Self {
        Self { point, modules, replacement: None, pinned: &[], given: &[], recurrence_kind: None }
    }

    pub fn language(&self) -> Language {
        self.point.scope.routine().language
    }

    pub fn expr(&self, expr: &Expr) -> BindResult<'a> {
        self.expr_as(expr, None)
    }

    /// `hint` is the type that the result is wanted in, from which Rust takes those of literals.
    pub fn expr_as(&self, expr: &Expr, hint: Option<Kind>) -> BindResult<'a> {
        let mut types = Vec::new();
        let mut bound = self.bind(expr.in_language(self.language()), hint);
        while let Err(BindError::UnknownName(name)) = &bound
            && !types.contains(name)
            && expr.text.contains(&format!("({name})"))
            && self.is_type(name)
        {
            types.push(name.clone());
            let Ok(again) = Expr::parse_with_types(&expr.text, &types) else { break };
            bound = self.bind(again.in_language(self.language()), hint);
        }
        bound
    }

    pub fn is_type(&self, name: &str) -> bool {
        self.type_named(&TypeName { name: name.into(), pointers: 0 }).is_ok()
    }

    pub fn builtin(&self, kind: Kind, flavor: Flavor) -> &'a Type<'a> {
        self.point.function().unit().program.loader.builtin(Builtin::Number(kind, flavor))
    }

    pub(super) fn constant(&self, value: Number) -> Bound<'a> {
        Bound { ty: self.builtin(value.kind(), Flavor::Plain), node: Node::Constant(value) }
    }

    /// `hint` is the type that Rust would give an unsuffixed literal here.
    pub(super) fn bind(&self, ast: &Ast, hint: Option<Kind>) -> BindResult<'a> {
        match ast {
            Ast::Name(name) => self.name(name).map(Bound::without_reference),
            Ast::Literal(literal) => self.literal(literal, hint),
            Ast::Unary(Unary::SizeOf, inner) => self.size_of_operand(inner),
            Ast::Unary(operator, inner) => self.unary(*operator, self.bind(inner, hint)?),
            Ast::Binary(operator, operands) => self.binary(*operator, operands, hint),
            Ast::Conditional(parts) => self.conditional(parts, hint),
            Ast::Member(inner, name) => self.member(self.bind(inner, None)?, name).map(Bound::without_reference),
            Ast::Index(pair) => self.index(self.bind(&pair[0], None)?, self.bind(&pair[1], Some(Kind::I64))?),
            Ast::Cast(name, inner) => {
                let ty = self.type_named(name)?;
                // Rust lets a cast type a literal, and nothing deeper.
                let is_literal =
                    |node: &Ast| matches!(node, Ast::Literal(_) | Ast::Unary(Unary::Negate | Unary::Not, _));
                let hint = if inner.nodes().all(is_literal) { ty.scalar } else { None };
                self.cast(self.bind(inner, hint)?, ty)
            }
            Ast::SizeOfType(name) => Ok(self.size_of(self.type_named(name)?)),
            Ast::Recurrence { terms, line } => {
                let misplaced =
                    || BindError::Invalid("a recurrence can only be what a variable is expected to be".into());
                let kind = self.recurrence_kind.ok_or_else(misplaced)?;
                let terms = terms
                    .iter()
                    .map(|term| self.integer(self.bind(term, Some(kind))?, kind))
                    .collect::<Result<_, _>>()?;
                let recurrence = Recurrence { terms, line: *line, value: Cell::new(None) };
                Ok(Bound { ty: self.builtin(kind, Flavor::Plain), node: Node::Recurrence(Box::new(recurrence)) })
            }
        }
    }

    fn literal(&self, literal: &Literal, hint: Option<Kind>) -> BindResult<'a> {
        let hint = |is_float: bool, has_suffix: bool| {
            hint.filter(|kind| self.language() == Language::Rust && !has_suffix && kind.is_float() == is_float)
        };
        let (value, flavor) = match *literal {
            Literal::Integer { value, kind, has_suffix } => {
                (Number::new(hint(false, has_suffix).unwrap_or(kind), value), Flavor::Plain)
            }
            Literal::Float { ref digits, kind, has_suffix } => {
                let value = Number::parse(hint(true, has_suffix).unwrap_or(kind), digits);
                (value.ok_or_else(|| BindError::Invalid(format!("`{digits}` is not a number")))?, Flavor::Plain)
            }
            Literal::Char(code) if self.language() == Language::Rust || code > 0xff => {
                (Number::new(Kind::unsigned(32), code.into()), Flavor::Char)
            }
            Literal::Char(code) => (Number::new(Kind::signed(8), code.into()), Flavor::Char),
            Literal::Bool(value) => (Number::new(Kind::U8, value.into()), Flavor::Bool),
        };
        Ok(Bound { ty: self.builtin(value.kind(), flavor), node: Node::Constant(value) })
    }

    pub(super) fn size_of(&self, ty: &'a Type<'a>) -> Bound<'a> {
        Bound { ty: self.builtin(Kind::U64, Flavor::Plain), node: Node::SizeOf(ty) }
    }

    /// In `sizeof (name)`, the name may be a variable's or a type's.
    fn size_of_operand(&self, operand: &Ast) -> BindResult<'a> {
        let ty = match (self.bind(operand, None), operand) {
            (Err(unknown), Ast::Name(name)) => {
                self.type_named(&TypeName { name: name.clone(), pointers: 0 }).or(Err(unknown))?
            }
            (bound, _) => bound?.ty,
        };
        Ok(self.size_of(ty))
    }

    pub(super) fn member(&self, mut operand: Bound<'a>, name: &str) -> BindResult<'a> {
        for _ in 0..MAX_MEMBER_DEPTH {
            let Some(ty) = operand.pointee() else { break };
            operand = Bound { ty, node: Node::Deref(Box::new(operand)) };
        }
        let ty = operand.ty;
        if ["length", SIZE_OF_CONTAINER].contains(&name)
            && let Some(container) = ty.container()
        {
            return Ok(Bound {
                ty: self.builtin(Kind::U64, Flavor::Plain),
                node: Node::Length(Box::new(operand), container),
            });
        }
        let record = match ty.shape() {
            Shape::Record(record) => record,
            Shape::Array { extent, .. }
                if name == "length"
                    && let Some(count) = extent.constant() =>
            {
                return Ok(self.constant(Number::new(Kind::U64, count.into())));
            }
            Shape::Unsupported(what) => return Err(BindError::unsupported(ty, what)),
            _ => return Err(BindError::Invalid(format!("`{ty}` has no members, so none named `{name}`"))),
        };
        if let Some(variant) = record.variants.iter().map(|variant| &variant.member).find(|member| member.name == name)
        {
            return Ok(Bound { ty: variant.ty.get(), node: Node::Variant(Box::new(operand), variant) });
        }
        let name = if name == "len" && ty.slice_parts().is_some() { "length" } else { name };
        let path = member_path(ty, &|member| member.name == name, 0);
        if path.is_none()
            && let Some(shared) = self.static_member(ty, name, 0)
        {
            return Ok(self.variable(shared));
        }
        let path = path.ok_or_else(|| {
            let names = record
                .members
                .iter()
                .chain(record.variants.iter().map(|variant| &variant.member))
                .map(|member| &member.name);
            BindError::Invalid(format!("`{ty}` has no member named `{name}`{}", did_you_mean(name, names)))
        })?;
        Ok(path.into_iter().rev().fold(operand, Bound::member))
    }

    fn static_member(&self, ty: &'a Type<'a>, name: &str, depth: usize) -> Option<&'a Variable<'a>> {
        let Shape::Record(record) = ty.shape() else { return None };
        if self.language() == Language::Cpp
            && let Ok(Some(own)) = self.global(&format!("{}::{name}", ty.plain()))
        {
            return Some(own);
        }
        if depth >= MAX_MEMBER_DEPTH {
            return None;
        }
        let mut bases = record.members.iter().filter(|member| member.is_base);
        bases.find_map(|base| self.static_member(base.ty.get(), name, depth + 1))
    }

    /// A cast between pointers to a class and to its base moves the pointer.
    fn cast(&self, operand: Bound<'a>, ty: &'a Type<'a>) -> BindResult<'a> {
        let (Some(from), Shape::Pointer { target, .. }) = (operand.pointee(), ty.shape()) else {
            return self.convert(operand, ty);
        };
        let way = |derived, base: &'a Type<'a>| {
            member_path(
                derived,
                &|member| member.is_base && member.ty.get().plain().to_string() == base.plain().to_string(),
                0,
            )
        };
        let is_moved = |path: &Vec<&Member<'a>>| path.iter().any(|base| base.bit_offset != 0 || base.locator.is_some());
        if way(target.get(), from).as_ref().is_some_and(is_moved) {
            return Err(BindError::Invalid(format!(
                "dwcheck cannot cast down to `{ty}`, which does not start with `{from}`"
            )));
        }
        let Some(path) = way(from, target.get()).filter(is_moved) else { return self.convert(operand, ty) };
        let base = path
            .into_iter()
            .rev()
            .fold(Bound { ty: from, node: Node::Deref(Box::new(operand.clone())) }, Bound::member);
        let parts = [operand.clone(), Bound { ty, node: Node::AddressOf(Box::new(base)) }, operand];
        Ok(Bound { ty, node: Node::Conditional(Box::new(parts)) })
    }

    pub(super) fn index(&self, mut base: Bound<'a>, index: Bound<'a>) -> BindResult<'a> {
        let mut index = self.integer(index, Kind::I64)?;
        // Rust indexes through references.
        if self.language() == Language::Rust
            && let Some(ty) = base.pointee().filter(|ty| ty.container().is_some())
        {
            base = Bound { ty, node: Node::Deref(Box::new(base)) };
        }
        if let Some(container) = base.ty.container() {
            return Ok(Bound { ty: container.element, node: Node::Element(Box::new([base, index]), container) });
        }
        if self.language() == Language::Rust
            && let Ok(length) = self.member(base.clone(), "length")
        {
            index = Bound { ty: index.ty, node: Node::InBounds(Box::new([index, length])) };
        }

        if self.language() == Language::Rust
            && let Some(ty) = base.pointee()
            && matches!(ty.shape(), Shape::Array { .. })
        {
            base = Bound { ty, node: Node::Deref(Box::new(base)) };
        }
        if let Some((pointer, _)) = base.ty.slice_parts() {
            base = base.member(pointer);
        }
        let ty = match base.ty.shape() {
            Shape::Array { element, .. } => element,
            Shape::Unsupported(what) => return Err(BindError::unsupported(base.ty, what)),
            _ => base
                .pointee()
                .ok_or_else(|| BindError::Invalid(format!("`{}` is not an array or a pointer", base.ty)))?,
        };
        Ok(Bound { ty, node: Node::Index(Box::new([base, index])) })
    }
}

/// The members that lead to one that is `wanted`, last first.
fn member_path<'a>(
    ty: &'a Type<'a>,
    wanted: &dyn Fn(&Member<'a>) -> bool,
    depth: usize,
) -> Option<Vec<&'a Member<'a>>> {
    let Shape::Record(record) = ty.shape() else { return None };
    if let Some(member) = record.members.iter().find(|member| wanted(member)) {
        return Some(vec![member]);
    }
    if depth >= MAX_MEMBER_DEPTH {
        return None;
    }
    record.members.iter().filter(|member| member.name.is_empty()).find_map(|member| {
        let mut path = member_path(member.ty.get(), wanted, depth + 1)?;
        path.push(member);
        Some(path)
    })
}
