//! Finding a variable's true values among the registers and frame slots of the recorded stops.
//!
//! A formula is a polynomial in a few of them, over a constant divisor. That takes in an equal value plus an offset, a
//! recurrence rebuilt from another counter, chains that are not affine, nested loops, and strides that are themselves
//! variables. The least or greatest of two such lines is tried too.

use rustc_hash::FxHashSet;

use super::linear::solve;
use super::sample::{Feature, Sample, Source};
use crate::addr::FileAddr;
use crate::eval::modules::Module;
use crate::number::{Arithmetic, Comparison, Kind, Number};
use crate::program::draft::Draft;
use crate::program::ops::OpKind;

/// No loop has a stride or a start beyond this; a coefficient that large is a coincidence.
const MAX_CONSTANT: i128 = 1 << 24;
const MAX_COLUMNS: usize = 28;
/// The solver looks at this many stops. Every formula is then tried on all.
const SOLVER_ROWS: usize = 96;

/// A product of features.
type Monomial = Vec<Feature>;

/// The monomials that a polynomial is to have, each as the indexes of the varying columns that it multiplies.
type Shape = Vec<Vec<usize>>;

#[derive(Clone)]
struct Polynomial {
    terms: Vec<(i128, Monomial)>,
    constant: i128,
    /// The address of a global, with its coefficient.
    address: Option<(i128, FileAddr)>,
    divisor: i128,
}

pub struct Formula {
    /// There is one polynomial, or the two whose extreme the formula is.
    parts: Vec<Polynomial>,
    extreme: Comparison,
}

pub struct Fitting<'f, 'a> {
    pub stops: &'f [(&'f Sample, Number)],
    pub module: Module<'a>,
    /// Whether to try three terms as well.
    pub is_thorough: bool,
}

struct Column {
    feature: Feature,
    values: Vec<i128>,
}

impl Polynomial {
    fn at(&self, sample: &Sample, bias: u64) -> Option<i128> {
        let product = |(factor, features): &(i128, Monomial)| {
            features.iter().try_fold(*factor, |product, feature| {
                Some(product.wrapping_mul(sample.value(*feature)?.extended() as i128))
            })
        };
        let start = self.address.map_or(0, |(factor, address)| factor * i128::from(address.0.wrapping_add(bias)));
        let sum =
            self.terms.iter().try_fold(self.constant + start, |sum, term| Some(sum.wrapping_add(product(term)?)))?;
        (sum % self.divisor == 0).then(|| sum / self.divisor)
    }

    /// The numbers in it that were chosen to fit, weighed by how unusual they are.
    fn cost(&self) -> u32 {
        let weight = |value: i128| if value.abs() <= 1 { 0 } else { 8 + value.abs().ilog2() };
        let reading = |feature: &Feature| {
            6 + 3 * u32::from(matches!(feature.source, Source::Slot(_))) + u32::from(feature.kind != Kind::I64)
        };
        let terms =
            self.terms.iter().map(|(factor, features)| weight(*factor) + features.iter().map(reading).sum::<u32>());
        terms.sum::<u32>() + if self.constant == 0 { 0 } else { 12 + weight(self.constant) } + weight(self.divisor)
    }

    fn push(&self, draft: &mut Draft<'_>, bits: u32) {
        let mut terms: Vec<_> = self.terms.iter().collect();
        terms.sort_by_key(|(factor, _)| *factor < 0);
        let starts_with_constant = terms.first().is_none_or(|(factor, _)| *factor < 0);
        if starts_with_constant {
            draft.constant(self.constant as u64);
        }
        let join = |factor: i128| if factor < 0 { Arithmetic::Sub } else { Arithmetic::Add };
        for (number, (factor, features)) in terms.into_iter().enumerate() {
            for (at, feature) in features.iter().enumerate() {
                feature.push(draft, self.divisor != 1 || feature.kind.bits() < bits);
                if at > 0 {
                    draft.apply(Arithmetic::Mul);
                }
            }
            draft.apply_with(Arithmetic::Mul, factor.unsigned_abs() as u64);
            if number > 0 || starts_with_constant {
                draft.apply(join(*factor));
            }
        }
        if let Some((factor, address)) = self.address {
            draft
                .push(gimli::DW_OP_addr, OpKind::Address(address))
                .apply_with(Arithmetic::Mul, factor.unsigned_abs() as u64)
                .apply(join(factor));
        }
        if !starts_with_constant {
            draft.apply_with(join(self.constant), self.constant.unsigned_abs() as u64);
        }
        draft.apply_with(Arithmetic::Div, self.divisor as u64);
    }
}

impl Formula {
    pub fn sources(&self) -> impl Iterator<Item = Source> {
        self.parts.iter().flat_map(|part| &part.terms).flat_map(|(_, features)| features).map(|feature| feature.source)
    }

    pub fn draft<'a>(&self, kind: Kind) -> Draft<'a> {
        let mut draft = Draft::default();
        let bits = if self.parts.len() == 1 { kind.bits() } else { 64 };
        for part in &self.parts {
            part.push(&mut draft, bits);
        }
        if self.parts.len() == 2 {
            draft.choose(self.extreme);
        }
        draft.end_value(kind.size() as u64);
        draft
    }
}

impl Fitting<'_, '_> {
    /// Finds the simplest formula that gives the true value at every stop, or says why there is none.
    pub fn run(&self) -> Result<Formula, &'static str> {
        let kind = self.stops.first().ok_or("its true values there are not known")?.1.kind();
        let distinct = self.stops.iter().map(|(_, truth)| truth.bits()).collect::<FxHashSet<_>>().len();
        if distinct < 2 || (distinct == 2 && self.stops.len() < 8) {
            return Err("the run gives it too few different values there to tell a formula from chance");
        }
        let single = |part| Formula { parts: vec![part], extreme: Comparison::Eq };
        let features = self.stops[0].0.features(kind);
        let is_equal = |feature: &&Feature| {
            feature.kind.bits() >= kind.bits()
                && self.stops.iter().all(|(sample, truth)| {
                    sample.value(**feature).is_some_and(|value| Number::new(kind, value.bits()) == *truth)
                })
        };
        if let Some(&feature) = features.iter().find(is_equal) {
            return Ok(single(Polynomial { terms: vec![(1, vec![feature])], constant: 0, address: None, divisor: 1 }));
        }
        let nothing = "no register or frame slot there follows it";
        if kind.is_float() || kind.bits() > 64 {
            return Err(nothing);
        }
        let rows = self.rows();
        let (varying, fixed) = columns(&features, &rows);
        let tiers = shapes(varying.len(), self.is_thorough);
        let best = |shapes: &Vec<Shape>| {
            // A fit with as many free constants as observations is no evidence.
            let evident = shapes.iter().filter(|shape| shape.len() + 1 < distinct);
            evident.filter_map(|shape| self.polynomial(shape, &varying, &fixed, &rows)).min_by_key(Polynomial::cost)
        };
        if let Some(polynomial) = tiers.iter().find_map(best) {
            return Ok(single(polynomial));
        }
        if distinct <= 3 {
            return Err(nothing);
        }
        self.extreme(&varying, &fixed, &rows).ok_or(nothing)
    }

    /// The stops that the solver looks at: some from the start, and some from all over the run.
    fn rows(&self) -> Vec<(&Sample, Number)> {
        let spread = self.stops.iter().skip(SOLVER_ROWS / 2).step_by((2 * self.stops.len() / SOLVER_ROWS).max(1));
        self.stops.iter().take(SOLVER_ROWS / 2).chain(spread).copied().collect()
    }

    fn fits(&self, value: impl Fn(&Sample) -> Option<i128>) -> bool {
        self.stops
            .iter()
            .rev()
            .all(|(sample, truth)| value(sample).is_some_and(|value| Number::of(truth.kind(), value) == *truth))
    }

    /// The polynomial of a shape that goes through the first independent rows from `first` on.
    fn through(
        &self,
        shape: &[Vec<usize>],
        varying: &[Column],
        fixed: &[Column],
        values: &[i128],
        first: usize,
    ) -> Option<Polynomial> {
        let product = |factors: &Vec<usize>| -> Vec<i128> {
            (first..values.len())
                .map(|row| factors.iter().fold(1i128, |all, &column| all.wrapping_mul(varying[column].values[row])))
                .collect()
        };
        let products: Vec<Vec<i128>> = shape.iter().filter(|factors| factors.len() > 1).map(product).collect();
        let mut next = products.iter();
        let column = |factors: &Vec<usize>| {
            if let [only] = factors[..] {
                &varying[only].values[first..]
            } else {
                next.next().map_or(&[][..], Vec::as_slice)
            }
        };
        let solution = solve(&shape.iter().map(column).collect::<Vec<_>>(), &values[first..])?;
        let is_plausible = |value: &i128| (1..MAX_CONSTANT).contains(&value.abs());
        if !solution.coefficients.iter().all(is_plausible) || !is_plausible(&solution.divisor) {
            return None;
        }
        let monomials = shape.iter().map(|factors| factors.iter().map(|&column| varying[column].feature).collect());
        let terms = solution.coefficients.iter().copied().zip(monomials).collect();
        self.explain_constant(
            Polynomial { terms, constant: solution.constant, address: None, divisor: solution.divisor },
            fixed,
        )
    }

    fn polynomial(
        &self,
        shape: &[Vec<usize>],
        varying: &[Column],
        fixed: &[Column],
        rows: &[(&Sample, Number)],
    ) -> Option<Polynomial> {
        // A counter that wraps below zero is a straight line only when it is read as signed.
        let values: Vec<i128> = rows.iter().map(|(_, truth)| truth.as_signed()).collect();
        let unsigned: Vec<i128> = rows.iter().map(|(_, truth)| truth.extended() as i128).collect();
        let readings = [Some(&values), (unsigned != values).then_some(&unsigned)];
        readings
            .into_iter()
            .flatten()
            .filter_map(|values| self.through(shape, varying, fixed, values, 0))
            .find(|found| self.fits(|sample| found.at(sample, self.module.bias.0)))
    }

    /// A constant may be a start that this run happens not to vary. A register that holds it makes the formula true of
    /// other runs too, and an address must not be a constant at all.
    fn explain_constant(&self, plain: Polynomial, fixed: &[Column]) -> Option<Polynomial> {
        let factors = || plain.terms.iter().map(|(factor, _)| -factor).chain([plain.divisor]);
        let mut candidates = Vec::new();
        for factor in factors() {
            let Ok(live) = u64::try_from(plain.constant / factor) else { continue };
            let address = self.module.bias.file(live);
            if self.module.program.elf.extent().contains(address) {
                let constant = plain.constant % factor;
                candidates.push(Polynomial { constant, address: Some((factor, address)), ..plain.clone() });
            }
        }
        let size = plain.constant.abs();
        if size < MAX_CONSTANT || (plain.terms.len() == 1 && size <= 1 << 32) {
            candidates.push(plain.clone());
        }
        for column in fixed {
            for factor in factors() {
                let rest = plain.constant - factor * column.values[0];
                if rest.abs() < MAX_CONSTANT && size > 16 {
                    let mut by_register = Polynomial { constant: rest, ..plain.clone() };
                    by_register.terms.push((factor, vec![column.feature]));
                    candidates.push(by_register);
                }
            }
        }
        candidates.into_iter().min_by_key(Polynomial::cost)
    }

    /// The least or the greatest of two lines or constants.
    fn extreme(&self, varying: &[Column], fixed: &[Column], rows: &[(&Sample, Number)]) -> Option<Formula> {
        let values: Vec<i128> = rows.iter().map(|(_, truth)| truth.extended() as i128).collect();
        let changes = || (0..values.len() - 1).filter(|&row| values[row] != values[row + 1]);
        let starts: Vec<usize> = changes().take(4).chain(changes().rev().take(4)).collect();
        let lines = (0..varying.len()).flat_map(|column| starts.iter().map(move |&first| (column, first)));
        let lines = lines.filter_map(|(column, first)| self.through(&[vec![column]], varying, fixed, &values, first));
        let plain = |terms, constant| Polynomial { terms, constant, address: None, divisor: 1 };
        let own = varying.iter().chain(fixed).map(|column| plain(vec![(1, vec![column.feature])], 0));
        let bounds =
            [values.iter().min(), values.iter().max()].into_iter().flatten().map(|bound| plain(Vec::new(), *bound));
        let mut parts: Vec<Polynomial> = own.chain(lines).chain(bounds).collect();
        parts.sort_by_key(Polynomial::cost);
        let at = |part: &Polynomial, sample: &Sample| part.at(sample, self.module.bias.0);
        for (extreme, choose) in [(Comparison::Lt, i128::min as fn(_, _) -> _), (Comparison::Gt, i128::max)] {
            let is_bound = |part: &&Polynomial| {
                rows.iter()
                    .zip(&values)
                    .all(|((sample, _), value)| at(part, sample).is_some_and(|bound| choose(bound, *value) == *value))
            };
            let bounds: Vec<&Polynomial> = parts.iter().filter(is_bound).take(64).collect();
            for (index, &right) in bounds.iter().enumerate() {
                for &left in &bounds[..index] {
                    if self.fits(|sample| Some(choose(at(left, sample)?, at(right, sample)?))) {
                        return Some(Formula { parts: vec![left.clone(), right.clone()], extreme });
                    }
                }
            }
        }
        None
    }
}

/// The features that vary and those that do not, leaving out any that repeats an earlier one.
fn columns(features: &[Feature], rows: &[(&Sample, Number)]) -> (Vec<Column>, Vec<Column>) {
    let mut seen = FxHashSet::default();
    let column = |&feature: &Feature| {
        let values = rows
            .iter()
            .map(|(sample, _)| Some(sample.value(feature)?.extended() as i128))
            .collect::<Option<Vec<_>>>()?;
        seen.insert(values.clone()).then_some(Column { feature, values })
    };
    let varies = |column: &Column| column.values.iter().any(|value| *value != column.values[0]);
    let (mut varying, fixed): (Vec<_>, Vec<_>) = features.iter().filter_map(column).partition(varies);
    varying.truncate(MAX_COLUMNS);
    (varying, fixed)
}

/// The shapes over `count` columns, in tiers from the simplest on.
fn shapes(count: usize, is_thorough: bool) -> Vec<Vec<Shape>> {
    let all = || 0..count;
    let pairs = || all().flat_map(|y| (0..y).map(move |x| (x, y)));
    let products = || pairs().chain(all().map(|x| (x, x)));
    let mut tiers: Vec<Vec<_>> = vec![
        all().map(|x| vec![vec![x]]).collect(),
        pairs()
            .map(|(x, y)| vec![vec![x], vec![y]])
            .chain(all().map(|x| vec![vec![x, x], vec![x]]))
            .chain(products().map(|(x, y)| vec![vec![x, y]]))
            .collect(),
    ];
    if is_thorough {
        let triples = pairs().flat_map(|(x, y)| (0..x).map(move |w| vec![vec![w], vec![x], vec![y]]));
        tiers
            .push(products().flat_map(|(x, y)| all().map(move |z| vec![vec![x, y], vec![z]])).chain(triples).collect());
        let mixed = products()
            .flat_map(|(x, y)| all().flat_map(move |z| [x, y].map(|own| vec![vec![x, y], vec![own], vec![z]])));
        tiers.push(all().map(|x| vec![vec![x, x, x], vec![x, x], vec![x]]).chain(mixed).collect());
    }
    tiers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::addr::Bias;
    use crate::eval::readable::readable;
    use crate::eval::thread_locals::TlsLayout;
    use crate::program::Loader;

    /// Fits `truth(rax, rdx)` over some stops at which the two registers vary independently.
    fn fit(count: i128, truth: fn(i128, i128) -> i128) -> Result<String, &'static str> {
        let program = Loader::lasting().open(&std::env::current_exe().unwrap()).unwrap();
        // The module is loaded far from every constant, so that none is taken for an address.
        let module = Module { program, bias: Bias(1 << 46), tls_layout: TlsLayout::Unknown };
        let stop = |rax: i128| {
            let rdx = rax * rax * rax % 17;
            (Sample::of_registers(&[rax as u64, rdx as u64]), Number::of(Kind::I64, truth(rax, rdx)))
        };
        let recorded: Vec<_> = (0..count).map(stop).collect();
        let stops: Vec<_> = recorded.iter().map(|(sample, truth)| (sample, *truth)).collect();
        let formula = Fitting { stops: &stops, module, is_thorough: false }.run()?;
        Ok(readable(&formula.draft(Kind::I64).finish()))
    }

    #[test]
    fn polynomials_in_the_registers_are_found() {
        assert_eq!(fit(20, |_, rdx| rdx).unwrap(), "rdx");
        assert_eq!(fit(20, |rax, _| 3 * rax + 5).unwrap(), "(rax * 3) + 5");
        assert_eq!(fit(20, |rax, rdx| rdx - rax).unwrap(), "rdx - rax");
        assert_eq!(fit(20, |rax, _| rax * (rax + 1) / 2).unwrap(), "((rax * rax) + rax) / 2");
    }

    #[test]
    fn the_lesser_of_two_registers_is_found() {
        assert_eq!(fit(20, i128::min).unwrap(), "(rax < rdx) ? rax : rdx");
    }

    #[test]
    fn chance_is_not_taken_for_a_formula() {
        assert!(fit(2, |rax, _| rax).unwrap_err().contains("too few different values"));
        assert!(fit(20, |rax, _| rax * 7919 % 101).unwrap_err().contains("no register or frame slot"));
    }
}
