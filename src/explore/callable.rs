//! A function as the machine calls it: the numbers and pointers of its arguments, and of the scratch objects behind them.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::compiler::harness::{ARENA, CALLBACK, GAP};
use crate::number::{Kind, Number, low_bits};

/// The arguments are object 0: this many words for general registers and the stack, and then eight for vector registers.
pub const INTEGER_WORDS: u64 = 16;
pub const FLOAT_WORDS: u64 = 8;

/// A value for each leaf of a [`Callable`]. That of a pointer is 0 for null, and 1 otherwise.
pub type Input = Vec<u64>;

#[derive(Clone)]
pub enum Domain {
    Number(Kind),
    /// A character of a text. Rust's must be ASCII.
    Character {
        is_ascii: bool,
    },
    /// These are the only values, each with its name. The first is the plainest.
    Among(Vec<(u64, String)>),
    Pointer {
        object: usize,
        may_be_null: bool,
    },
    /// It is null, or a function that gives zero.
    Callback,
}

#[derive(Clone)]
pub struct Leaf {
    /// It is written as in the source, from the parameter's name on.
    pub path: String,
    pub object: usize,
    pub bit_offset: u64,
    pub width: u32,
    pub domain: Domain,
    /// Whether it is a whole argument, which a caller extends to 32 bits.
    pub is_argument: bool,
}

pub struct ScratchObject {
    pub size: u64,
    /// The leaf that points to it. The arguments have none.
    pub pointer: Option<usize>,
}

pub struct Callable {
    pub name: String,
    pub symbol: String,
    /// Each parameter's name, and its leaf if it is one number or pointer.
    pub parameters: Vec<(String, Option<usize>)>,
    /// A pointer comes before the leaves of its object.
    pub leaves: Vec<Leaf>,
    pub objects: Vec<ScratchObject>,
    /// How many words of each kind its arguments take.
    pub integer_words: u64,
    pub float_words: u64,
    /// The bits of `rax` and `xmm0` that are its result.
    pub result_masks: [u64; 2],
    /// The constants in its code and in its location expressions.
    pub constants: Vec<u64>,
}

/// A word of an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Word {
    Bits(u64),
    Object(usize),
    Callback,
}

impl Leaf {
    pub fn mask(&self) -> u64 {
        low_bits(self.width) as u64
    }

    /// The value that it has unless a call says otherwise.
    pub fn plainest(&self) -> u64 {
        match &self.domain {
            Domain::Among(values) => values[0].0,
            Domain::Pointer { may_be_null, .. } => u64::from(self.object == 0 || !may_be_null),
            Domain::Callback => u64::from(self.object == 0),
            Domain::Number(_) | Domain::Character { .. } => 0,
        }
    }

    /// The nearest thing to a value that it can have.
    pub fn fitted(&self, value: u64) -> u64 {
        match &self.domain {
            Domain::Number(_) | Domain::Character { is_ascii: false } => value & self.mask(),
            Domain::Character { is_ascii: true } => value & 0x7f,
            Domain::Among(values) => {
                let known = values.iter().find(|(known, _)| *known == value & self.mask());
                known.unwrap_or(&values[(value % values.len() as u64) as usize]).0
            }
            Domain::Pointer { may_be_null: false, .. } => 1,
            Domain::Pointer { .. } | Domain::Callback => u64::from(value != 0),
        }
    }

    pub fn number(&self, value: u64) -> Option<Number> {
        match self.domain {
            Domain::Number(Kind::Int { signed, .. }) => {
                Some(Number::new(Kind::Int { bits: self.width as u8, signed }, value.into()))
            }
            Domain::Number(kind) => Some(Number::new(kind, value.into())),
            _ => None,
        }
    }

    /// How far a value is from the plainest, for a reader.
    fn oddness(&self, value: u64) -> u64 {
        let digits = |magnitude: u128| u64::from(u128::BITS - magnitude.leading_zeros());
        match self.number(value) {
            _ if value == self.plainest() => 0,
            Some(number) if number.kind().is_float() => 2 * number.to_string().len() as u64,
            Some(number) => 2 + 2 * digits(number.as_signed().unsigned_abs()) + u64::from(number.as_signed() < 0),
            None => 3,
        }
    }

    fn text(&self, value: u64) -> String {
        match &self.domain {
            Domain::Number(_) => self.number(value).map_or_default(|number| number.to_string()),
            Domain::Character { .. } => format!("'{}'", (value as u8).escape_ascii()),
            Domain::Among(values) => {
                values.iter().find(|(known, _)| *known == value).map_or_default(|(_, name)| name.clone())
            }
            Domain::Pointer { .. } | Domain::Callback if value == 0 => "NULL".into(),
            Domain::Pointer { .. } => "&{}".into(),
            Domain::Callback => "stub".into(),
        }
    }
}

impl Callable {
    /// Makes one with no parameters.
    pub fn new(name: String, symbol: String) -> Self {
        let arguments = ScratchObject { size: 8 * (INTEGER_WORDS + FLOAT_WORDS), pointer: None };
        Self {
            name,
            symbol,
            parameters: Vec::new(),
            leaves: Vec::new(),
            objects: vec![arguments],
            integer_words: 0,
            float_words: 0,
            result_masks: [0; 2],
            constants: Vec::new(),
        }
    }

    pub fn is_main(&self) -> bool {
        self.symbol == "main"
    }

    /// The offset in bits of the next argument word of a kind, if one is left.
    pub fn take_word(&mut self, is_float: bool) -> Option<u64> {
        let (used, first, count) = if is_float {
            (&mut self.float_words, INTEGER_WORDS, FLOAT_WORDS)
        } else {
            (&mut self.integer_words, 0, INTEGER_WORDS)
        };
        *used += 1;
        (*used <= count).then_some(64 * (first + *used - 1))
    }

    /// Adds an object for the next leaf to point to.
    pub fn add_object(&mut self, size: u64) -> usize {
        self.objects.push(ScratchObject { size, pointer: Some(self.leaves.len()) });
        self.objects.len() - 1
    }

    pub fn plainest(&self) -> Input {
        self.leaves.iter().map(Leaf::plainest).collect()
    }

    /// Whether some argument leads to an object.
    pub fn reaches(&self, input: &Input, object: usize) -> bool {
        self.objects[object]
            .pointer
            .is_none_or(|leaf| input[leaf] != 0 && self.reaches(input, self.leaves[leaf].object))
    }

    /// Makes each value one that its leaf can have, and those behind null pointers plain.
    pub fn fitted(&self, mut input: Input) -> Input {
        for (index, leaf) in self.leaves.iter().enumerate() {
            input[index] = if self.reaches(&input, leaf.object) { leaf.fitted(input[index]) } else { leaf.plainest() };
        }
        input
    }

    pub fn oddness(&self, input: &Input) -> u64 {
        self.leaves.iter().zip(input).map(|(leaf, value)| leaf.oddness(*value)).sum()
    }

    /// The offset of each object in the arena, and then that of the room after them.
    pub fn offsets(&self) -> Vec<u64> {
        let mut offsets = vec![0];
        for object in &self.objects {
            offsets.push((offsets[offsets.len() - 1] + object.size + GAP).next_multiple_of(64));
        }
        offsets
    }

    /// The words that are not zero, by their object and their index there.
    pub fn words(&self, input: &Input) -> BTreeMap<(usize, u64), Word> {
        let mut words = BTreeMap::new();
        for (leaf, &value) in self.leaves.iter().zip(input) {
            if value == 0 || !self.reaches(input, leaf.object) {
                continue;
            }
            let index = leaf.bit_offset / 64;
            let bits = match (&leaf.domain, leaf.number(value)) {
                (&Domain::Pointer { object, .. }, _) => {
                    words.insert((leaf.object, index), Word::Object(object));
                    continue;
                }
                (Domain::Callback, _) => {
                    words.insert((leaf.object, index), Word::Callback);
                    continue;
                }
                (_, Some(number)) if leaf.is_argument && leaf.width < 32 => u128::from(number.extended() as u32),
                _ => u128::from(value) << (leaf.bit_offset % 64),
            };
            for (index, half) in [(index, bits as u64), (index + 1, (bits >> 64) as u64)] {
                if half != 0
                    && let Word::Bits(known) = words.entry((leaf.object, index)).or_insert(Word::Bits(0))
                {
                    *known |= half;
                }
            }
        }
        words
    }

    /// The call for people, as in `halve(-1)` or `area(p) with p->width = 3`. All that it leaves out is zero.
    pub fn describe(&self, input: &Input) -> String {
        let mut told = vec![false; self.leaves.len()];
        let mut arguments = Vec::new();
        for (name, leaf) in &self.parameters {
            let Some(index) = *leaf else {
                arguments.push(name.clone());
                continue;
            };
            told[index] = true;
            let is_object = matches!(self.leaves[index].domain, Domain::Pointer { .. }) && input[index] != 0;
            arguments.push(match self.text_behind(input, index, &mut told) {
                Some(text) => text,
                None if is_object => name.clone(),
                None => self.leaves[index].text(input[index]),
            });
        }
        let mut text = format!("{}({})", self.name, arguments.join(", "));
        let mut joint = " with";
        for (index, leaf) in self.leaves.iter().enumerate() {
            if told[index] || !self.reaches(input, leaf.object) {
                continue;
            }
            let value = self.text_behind(input, index, &mut told);
            if value.is_some() || input[index] != leaf.plainest() {
                let _ = write!(text, "{joint} {} = {}", leaf.path, value.unwrap_or_else(|| leaf.text(input[index])));
                joint = ",";
            }
        }
        text
    }

    /// The string literal that a leaf points to, if it points to characters. Their leaves are then `told`.
    fn text_behind(&self, input: &Input, pointer: usize, told: &mut [bool]) -> Option<String> {
        let (Domain::Pointer { object, .. }, 1) = (&self.leaves[pointer].domain, input[pointer]) else { return None };
        let behind: Vec<usize> = (0..self.leaves.len()).filter(|index| self.leaves[*index].object == *object).collect();
        let is_next_character = |(position, index): (usize, &usize)| {
            matches!(self.leaves[*index].domain, Domain::Character { .. })
                && self.leaves[*index].bit_offset == 8 * position as u64
        };
        if behind.is_empty() || !behind.iter().enumerate().all(is_next_character) {
            return None;
        }
        let mut bytes: Vec<u8> = behind.iter().map(|index| input[*index] as u8).collect();
        while bytes.pop_if(|byte| *byte == 0).is_some() {}
        behind.into_iter().for_each(|index| told[index] = true);
        Some(format!("\"{}\"", bytes.escape_ascii()))
    }
}

impl Word {
    pub fn in_arena(self, offsets: &[u64]) -> u64 {
        match self {
            Self::Bits(bits) => bits,
            Self::Object(object) => ARENA + offsets[object],
            Self::Callback => CALLBACK,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `void f(signed char a, struct { short low, high; } *p)`
    fn example() -> Callable {
        let mut callable = Callable::new("f".into(), "f".into());
        let leaf = |path: &str, object, bit_offset, width, domain| Leaf {
            path: path.into(),
            object,
            bit_offset,
            width,
            domain,
            is_argument: object == 0,
        };
        callable.leaves.push(leaf("a", 0, 0, 8, Domain::Number(Kind::signed(8))));
        let object = callable.add_object(4);
        callable.leaves.push(leaf("p", 0, 64, 64, Domain::Pointer { object, may_be_null: true }));
        callable.leaves.push(leaf("p->low", object, 0, 16, Domain::Number(Kind::signed(16))));
        callable.leaves.push(leaf("p->high", object, 16, 16, Domain::Number(Kind::signed(16))));
        callable.parameters = vec![("a".into(), Some(0)), ("p".into(), Some(1))];
        callable
    }

    #[test]
    fn an_argument_is_extended_and_a_member_is_not() {
        let (callable, input) = (example(), vec![0xff, 1, 0xfffe, 3]);
        let words: Vec<_> = callable.words(&input).into_iter().collect();
        assert!(
            words == [((0, 0), Word::Bits(0xffff_ffff)), ((0, 1), Word::Object(1)), ((1, 0), Word::Bits(0x3_fffe))]
        );
        assert_eq!(callable.describe(&input), "f(-1, p) with p->low = -2, p->high = 3");
    }

    #[test]
    fn nothing_lies_behind_a_null_pointer() {
        let callable = example();
        assert_eq!(callable.fitted(vec![0x1ff, 0, 5, 6]), [0xff, 0, 0, 0]);
        assert_eq!(callable.describe(&vec![0, 0, 5, 6]), "f(0, NULL)");
    }
}
