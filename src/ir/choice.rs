//! Choosing the functions whose every way to poison and undefined behaviour is known to `definedness`. Anything that is
//! not listed here leaves its function out.

use std::collections::BTreeMap;

use super::text::{
    self, Definition, Instruction, Item, Module, Signature, integer_width, names_in, scalar_width, typed, words_in,
};
use crate::explore::callable::{Callable, Domain, Leaf};
use crate::number::{Kind, low_bits};
use crate::report::NotCalled;

const OPCODES: &str = "add sub mul shl lshr ashr udiv sdiv urem srem and or xor icmp fcmp select phi freeze trunc zext sext \
    fadd fsub fmul fdiv fneg fpext fptrunc fptosi fptoui sitofp uitofp bitcast ptrtoint getelementptr alloca load store \
    extractvalue call br switch ret unreachable";
const INTRINSICS: &str = "smin smax umin umax scmp ucmp abs ctlz cttz ctpop bswap bitreverse fshl fshr sadd uadd ssub usub smul.with \
    umul.with assume expect fabs copysign sqrt floor ceil trunc lifetime memcpy memmove memset fake.use donothing";
const FAST_MATH: &str = "fast nnan ninf nsz arcp contract afn reassoc";
const OTHER_TYPES: &str = "half bfloat fp128 x86_fp80 ppc_fp128 x86_amx token metadata target addrspace vscale";
/// These make a promise that nothing checks, or pass a value in a way of their own.
const PROMISES: &str = "range nofpclass returned byval byref sret inreg inalloca preallocated nest swiftself swifterror swiftasync \
    initializes dead_on_unwind dead_on_return allocsize allockind naked presplitcoroutine strictfp returns_twice speculatable personality \
    captures prefix prologue gc atomic inttoptr inrange blockaddress asm extern_weak thread_local denormal_fpenv";
/// Our scratch objects keep these for a function that we call, and for no other.
const POINTER_PROMISES: &str = "nonnull dereferenceable dereferenceable_or_null align noalias";
const METADATA_PROMISES: [&str; 7] = ["range", "nonnull", "align", "dereferenceable", "invariant", "noalias", "fpmath"];
const LINKAGES: &str = "define dso_local hidden protected noundef zeroext signext void internal private fastcc";
const OBJECT_SIZE: u64 = 4096;
const LEAVES_OF_AN_OBJECT: u64 = 12;

fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn has_any(line: &str, list: &str) -> bool {
    words_in(line).any(|word| is_among(word, list))
}

fn require(holds: bool, otherwise: NotCalled) -> Result<(), NotCalled> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// What is written outside the functions, by the name or the number that they know it by.
struct Globals<'m> {
    lines: BTreeMap<&'m str, &'m str>,
    attributes: BTreeMap<&'m str, &'m str>,
}

impl<'m> Globals<'m> {
    fn of(module: &'m Module) -> Self {
        let named = |line: &'m str| Some((names_in(line, '@').next()?, line));
        let lines = module.lines().filter(|line| line.starts_with('@') || line.starts_with("declare "));
        let headers = module.definitions().map(|definition| definition.header.as_str());
        let attributes = module.lines().filter_map(|line| line.strip_prefix("attributes #")?.split_once(" = "));
        Self { lines: lines.chain(headers).filter_map(named).collect(), attributes: attributes.collect() }
    }

    fn check_line(&self, line: &str) -> Result<(), NotCalled> {
        let is_too_wide = |word: &str| integer_width(word).is_some_and(|width| width > 128);
        let has_vector = line.contains('<') && words_in(line).any(|word| word == "x");
        require(!has_vector && !has_any(line, OTHER_TYPES) && !words_in(line).any(is_too_wide), NotCalled::OtherTypes)?;
        require(!has_any(line, "undef poison"), NotCalled::Undef)?;
        require(!has_any(line, FAST_MATH), NotCalled::FastMath)?;
        let is_promise = |name: &str| METADATA_PROMISES.iter().any(|promise| name.starts_with(promise));
        require(!has_any(line, PROMISES) && !names_in(line, '!').any(is_promise), NotCalled::Promises)?;
        let mut groups = names_in(line, '#').filter_map(|number| self.attributes.get(number));
        require(!groups.any(|group| has_any(group, PROMISES) || group.contains("-fp-math")), NotCalled::Promises)
    }

    fn check_call(&self, call: &Instruction<'_>) -> Result<(), NotCalled> {
        let callee = Signature::parse(call.rest).ok_or(NotCalled::Instructions)?;
        require(!callee.after.contains('['), NotCalled::Promises)?;
        if let Some(name) = callee.name.strip_prefix("llvm.") {
            let is_it =
                |known: &str| name.strip_prefix(known).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
            return require(INTRINSICS.split_whitespace().any(is_it), NotCalled::Instructions);
        }
        let declaration = self.lines.get(callee.name).ok_or(NotCalled::Instructions)?;
        self.check_line(declaration)?;
        let is_plain = |line: &str| !has_any(line, POINTER_PROMISES);
        let has_same_convention = has_any(declaration, "fastcc") == call.has("fastcc");
        let has_same_arguments =
            Signature::parse(declaration).is_some_and(|own| own.parameters.len() == callee.parameters.len());
        let gives_zero = callee.result() == "void" || scalar_width(callee.result()).is_some();
        require(is_plain(declaration) && is_plain(call.rest), NotCalled::Promises)?;
        require(has_same_convention && has_same_arguments && gives_zero, NotCalled::Instructions)
    }

    fn check(&self, definition: &Definition) -> Result<(), NotCalled> {
        self.check_line(&definition.header)?;
        let signature = Signature::parse(&definition.header).ok_or(NotCalled::Signature)?;
        let is_plain = |word: &str| is_among(word, LINKAGES) || scalar_width(word).is_some();
        require(
            words_in(signature.before).all(is_plain) && !signature.parameters.contains(&"..."),
            NotCalled::Signature,
        )?;
        let (mut has_own_addresses, mut looks_at_addresses) = (false, false);
        for instruction in definition.instructions() {
            require(is_among(instruction.opcode, OPCODES), NotCalled::Instructions)?;
            self.check_line(instruction.rest)?;
            let accessed = typed(instruction.operand(0)).0;
            match instruction.opcode {
                "call" => self.check_call(&instruction)?,
                "load" | "store" => {
                    require(scalar_width(accessed).is_some_and(|width| width % 8 == 0), NotCalled::OtherTypes)?
                }
                "alloca" => require(
                    instruction.operands[1..].iter().all(|it| it.starts_with("align")),
                    NotCalled::Instructions,
                )?,
                _ => {}
            }
            let used = names_in(instruction.rest, '@').skip(usize::from(instruction.opcode == "call"));
            for global in used.filter_map(|name| self.lines.get(name)) {
                require(global.starts_with('@') && !has_any(global, "alias ifunc ptrtoint"), NotCalled::Instructions)?;
                self.check_line(global)?;
                has_own_addresses = true;
            }
            has_own_addresses |= instruction.opcode == "alloca";
            looks_at_addresses |= has_any(instruction.rest, "ptrtoint")
                || instruction.opcode == "ptrtoint"
                || (instruction.opcode == "icmp" && accessed == "ptr" && instruction.operand(1) != "null");
        }
        // Each build has its variables at addresses of its own.
        require(!(has_own_addresses && looks_at_addresses), NotCalled::Instructions)
    }
}

/// Tells of each function whether it can be run, and makes the others mere declarations.
pub fn choose(module: &mut Module) -> Vec<(String, Result<(), NotCalled>)> {
    let globals = Globals::of(module);
    let mut verdicts: Vec<(String, Result<(), NotCalled>)> =
        module.definitions().map(|definition| (definition.name().to_owned(), globals.check(definition))).collect();
    loop {
        let is_left_out = |name: &str| verdicts.iter().any(|(own, verdict)| own == name && verdict.is_err());
        let calls_one =
            |definition: &Definition| definition.lines.iter().flat_map(|line| names_in(line, '@')).any(is_left_out);
        let newly: Vec<usize> = (module.definitions().enumerate())
            .filter(|(index, definition)| verdicts[*index].1.is_ok() && calls_one(definition))
            .map(|(index, _)| index)
            .collect();
        if newly.is_empty() {
            break;
        }
        newly.into_iter().for_each(|index| verdicts[index].1 = Err(NotCalled::Instructions));
    }
    let mut in_order = verdicts.iter();
    for item in &mut module.0 {
        if let Item::Definition(_) = item
            && let Some((name, Err(_))) = in_order.next()
        {
            *item = Item::Line(format!("declare void @{name}()"));
        }
    }
    verdicts
}

fn number_kind(ty: &str, is_signed: bool) -> Option<Kind> {
    match ty {
        "float" => Some(Kind::F32),
        "double" => Some(Kind::F64),
        _ => integer_width(ty)
            .filter(|width| *width <= 64)
            .map(|width| Kind::Int { bits: width as u8, signed: is_signed }),
    }
}

fn add_object(callable: &mut Callable, name: &str, definition: &Definition) -> Vec<Leaf> {
    let first_load = definition.instructions().find(|instruction| instruction.opcode == "load");
    let kind = first_load.and_then(|load| number_kind(load.operand(0), true)).unwrap_or(Kind::I32);
    let object = callable.add_object(OBJECT_SIZE);
    let leaf = |index: u64| Leaf {
        path: format!("{name}[{index}]"),
        object,
        bit_offset: index * u64::from(kind.bits()),
        width: kind.bits(),
        domain: Domain::Number(kind),
        is_argument: false,
    };
    (0..LEAVES_OF_AN_OBJECT).map(leaf).collect()
}

/// How a chosen function is called. `name` is the one that the user knows it by.
pub fn callable_of(definition: &Definition, name: &str) -> Result<Callable, NotCalled> {
    let signature = Signature::parse(&definition.header).ok_or(NotCalled::Signature)?;
    require(!has_any(signature.before, "internal private fastcc"), NotCalled::Private)?;
    require(
        !signature.name.contains('\\') && !signature.name.starts_with(|c: char| c.is_ascii_digit()),
        NotCalled::Signature,
    )?;
    let mut callable = Callable::new(name.into(), signature.name.trim_matches('"').into());
    match number_kind(signature.result(), false) {
        Some(Kind::Int { bits, .. }) => callable.result_masks[0] = low_bits(bits.into()) as u64,
        // Two builds may give a NaN different bits.
        Some(_) => {}
        None => require(["void", "ptr"].contains(&signature.result()), NotCalled::Signature)?,
    }
    let mut behind_pointers = Vec::new();
    for parameter in &signature.parameters {
        let (ty, name) = (typed(parameter).0, parameter.rsplit(' ').next().unwrap_or_default());
        let mut numbers = words_in(parameter).filter_map(|word| word.parse::<u64>().ok());
        require(numbers.all(|size| size <= 64), NotCalled::Promises)?;
        // A truth value reads better as 1 than as -1.
        let is_signed = has_any(parameter, "signext") || (!has_any(parameter, "zeroext") && ty != "i1");
        let domain = match number_kind(ty, is_signed) {
            Some(kind) => Domain::Number(kind),
            None if ty == "ptr" => {
                behind_pointers.extend(add_object(&mut callable, name, definition));
                Domain::Pointer { object: callable.objects.len() - 1, may_be_null: false }
            }
            None => return Err(NotCalled::Signature),
        };
        let bit_offset = callable.take_word(["float", "double"].contains(&ty)).ok_or(NotCalled::Signature)?;
        callable.parameters.push((name.into(), Some(callable.leaves.len())));
        let width = scalar_width(ty).unwrap_or(64);
        callable.leaves.push(Leaf { path: name.into(), object: 0, bit_offset, width, domain, is_argument: true });
    }
    callable.leaves.extend(behind_pointers);
    let words = definition.lines.iter().flat_map(|line| text::words_in(line));
    callable.constants = words.filter_map(|word| word.parse::<i128>().ok()).map(|constant| constant as u64).collect();
    callable.constants.sort_unstable();
    callable.constants.dedup();
    Ok(callable)
}
