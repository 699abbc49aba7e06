//! Solving for the whole-number coefficients of a few columns.

/// `divisor * value = constant + sum of coefficient * column`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Solution {
    pub coefficients: Vec<i128>,
    pub constant: i128,
    pub divisor: i128,
}

fn gcd(left: i128, right: i128) -> i128 {
    if right == 0 { left.abs() } else { gcd(right, left % right) }
}

fn reduce(row: &mut [i128]) {
    let common = row.iter().fold(0, |common, value| gcd(common, *value)).max(1);
    for value in row {
        *value /= common;
    }
}

/// Takes `pivot`'s column out of `row`.
fn eliminate(row: &mut [i128], pivot: &[i128], column: usize) -> Option<()> {
    let (own, other) = (row[column], pivot[column]);
    if own != 0 {
        for (value, base) in row.iter_mut().zip(pivot) {
            *value = value.checked_mul(other)?.checked_sub(base.checked_mul(own)?)?;
        }
    }
    reduce(row);
    Some(())
}

/// The one solution that the first independent rows give. It is for the caller to try the others.
pub fn solve(columns: &[&[i128]], values: &[i128]) -> Option<Solution> {
    let width = columns.len();
    let mut pivots: Vec<(usize, Vec<i128>)> = Vec::with_capacity(width);
    // Differences from the first row leave out the constant, and keep addresses small.
    for at in 1..values.len() {
        let mut row: Vec<i128> =
            columns.iter().chain([&values]).map(|column| column[at].wrapping_sub(column[0])).collect();
        for (column, pivot) in &pivots {
            eliminate(&mut row, pivot, *column)?;
        }
        match row[..width].iter().position(|value| *value != 0) {
            Some(column) => {
                for (_, pivot) in &mut pivots {
                    eliminate(pivot, &row, column)?;
                }
                pivots.push((column, row));
            }
            None if row[width] != 0 => return None,
            None => {}
        }
        if pivots.len() == width {
            break;
        }
    }
    if pivots.len() != width {
        return None;
    }
    pivots.sort_by_key(|(column, _)| *column);
    let divisor = pivots
        .iter()
        .try_fold(1i128, |all, (column, row)| (all / gcd(all, row[*column])).checked_mul(row[*column].abs()))?;
    let coefficients: Vec<i128> =
        pivots.iter().map(|(column, row)| (divisor / row[*column]).checked_mul(row[width])).collect::<Option<_>>()?;
    let first = coefficients
        .iter()
        .zip(columns)
        .try_fold(0i128, |sum, (factor, column)| sum.checked_add(factor.checked_mul(column[0])?))?;
    let mut all = [coefficients, vec![values[0].checked_mul(divisor)?.checked_sub(first)?, divisor]].concat();
    reduce(&mut all);
    Some(Solution { divisor: all.pop()?, constant: all.pop()?, coefficients: all })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_columns_and_a_constant_are_solved_for() {
        let solution = solve(&[&[0, 1, 2, 3], &[5, 3, 8, 1]], &[-8, 0, -13, 10]);
        assert_eq!(solution, Some(Solution { coefficients: vec![2, -3], constant: 7, divisor: 1 }));
    }

    #[test]
    fn a_counter_is_rebuilt_from_a_pointer_by_dividing() {
        let solution = solve(&[&[0x1000, 0x1008, 0x1010]], &[0, 1, 2]);
        assert_eq!(solution, Some(Solution { coefficients: vec![1], constant: -0x1000, divisor: 8 }));
    }

    #[test]
    fn dependent_contradictory_or_overflowing_rows_have_no_solution() {
        assert_eq!(solve(&[&[1, 2, 3], &[2, 4, 6]], &[1, 2, 3]), None);
        assert_eq!(solve(&[&[1, 1, 2]], &[5, 6, 7]), None);
        assert_eq!(solve(&[&[1 << 100, (1 << 100) + 1]], &[0, 1 << 100]), None);
    }
}
