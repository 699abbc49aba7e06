//! Judging each check of a test by the stops at which it applies.

use super::lldb::LldbStop;
use super::matching::Addresses;
use super::sightings::Sightings;
use super::{Visitor, scoring};
use crate::checks::{Context, Error};
use crate::expect::dexter::{Demand, Test};
use crate::report::{Collector, DexterResult, Evidence, Finding, Place, TestResult, Verdict, rules};

pub struct Judge {
    /// There is one for each of the test's checks.
    sightings: Vec<Sightings>,
    addresses: Addresses,
}

impl Judge {
    pub fn of(test: &Test) -> Self {
        let sightings = test.checks.iter().map(|_| Sightings::default()).collect();
        Self { sightings, addresses: Addresses::new(test.is_script()) }
    }
}

impl Visitor for Judge {
    fn visit<'a>(
        &mut self,
        test: &Test,
        stop: &LldbStop<'_, 'a>,
        checks: &[(usize, usize)],
        context: &mut Context<'_, 'a>,
    ) -> Result<(), Error> {
        for &(check, depth) in checks {
            self.sightings[check].add_stop(&test.checks[check], stop, depth, &mut self.addresses, context);
        }
        Ok(())
    }

    fn finish(&mut self, test: &Test, is_complete: bool, collector: &mut Collector) {
        let (checks, file) = (&test.checks, test.file.display().to_string());
        collector.dexter_results.push(if test.is_script() {
            DexterResult::Metrics { file: file.clone(), metrics: scoring::metrics(checks, &self.sightings) }
        } else {
            DexterResult::Score { file: file.clone(), score: scoring::score(checks, &self.sightings) }
        });
        for (check, sightings) in checks.iter().zip(&self.sightings) {
            let mut findings = sightings.findings.clone();
            let shortcoming = if check.is_blank {
                Some((rules::UNCHECKED, "is blank; `check --update` fills in the values that a run shows".into()))
            } else if is_complete {
                scoring::shortcoming(check, sightings, test.is_script())
            } else {
                None
            };
            if let Some((rule, what)) = shortcoming {
                let place = Place { file: Some(file.clone()), line: Some(check.line), ..Place::default() };
                let evidence = Evidence { expectation: Some(check.text.clone()), ..Evidence::default() };
                let finding = Finding::new(rule, format!("`{}` {what}", check.text), place);
                findings.push(collector.push(finding.with(evidence)));
            }
            if check.is_blank {
                collector.counts.unchecked += sightings.stops;
            } else {
                let is_watch = matches!(check.demand, Demand::Watch { .. });
                collector.counts.checked += if is_watch { sightings.right + sightings.wrong } else { 1 };
                collector.counts.unchecked +=
                    sightings.not_evaluable + sightings.optimized_out + sightings.irretrievable;
            }
            let result = match (findings.is_empty(), is_complete) {
                _ if check.is_blank => Verdict::Unsupported,
                (false, _) => Verdict::Fail,
                (true, true) => Verdict::Pass,
                (true, false) => Verdict::Unsupported,
            };
            let (expectation, findings) = (check.text.clone(), Collector::indexes(&findings));
            collector.tests.push(TestResult { file: file.clone(), line: check.line, result, expectation, findings });
        }
    }
}
