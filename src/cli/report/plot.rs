//! The error of each tensor along the graph, on a logarithmic scale.

use maud::{Markup, html};

use super::{Report, chip};
use crate::cli::draw::Mark;
use crate::cli::page::plain;
use crate::compare::Check;

const WIDTH: f64 = 1200.0;
const HEIGHT: f64 = 290.0;
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 16.0;
/// The scale lies between these heights.
const TOP: f64 = 42.0;
const BOTTOM: f64 = 224.0;
/// Tensors that are exact have a line below the scale, and those whose error has no size one above it.
const APART: f64 = 26.0;
const MOST_TICKS: usize = 10;

/// The powers of ten at the ends.
struct Scale(i32, i32);

impl Scale {
    /// A few tiny errors don't get to squeeze all others.
    fn of(errors: impl Iterator<Item = f64>) -> Self {
        let mut powers: Vec<f64> = errors.filter(|&error| error > 0.0).map(f64::log10).chain([-7.0, -3.0]).collect();
        powers.sort_by(f64::total_cmp);
        Self(powers[0].max(powers[powers.len() / 10] - 1.0).floor() as i32, powers[powers.len() - 1].ceil() as i32)
    }

    fn height(&self, error: Option<f64>) -> f64 {
        match error {
            None => TOP - APART,
            Some(0.0) => BOTTOM + APART,
            Some(error) => {
                BOTTOM
                    - (BOTTOM - TOP) * (error.log10() - f64::from(self.0)).max(0.0)
                        / f64::from((self.1 - self.0).max(1))
            }
        }
    }

    fn ticks(&self) -> impl Iterator<Item = (String, Option<f64>)> {
        let step = (self.0.abs_diff(self.1) as usize).div_ceil(MOST_TICKS);
        (self.0..=self.1).rev().step_by(step).map(|power| (format!("1e{power}"), Some(10f64.powi(power))))
    }
}

/// `None` for a failure that subtraction doesn't show, such as NaN or another shape.
fn error(check: &Check) -> Option<f64> {
    let error = check.overall_error();
    if check.comparison.passed { error.or(Some(0.0)) } else { error.filter(|&error| error > 0.0) }
}

impl Report<'_> {
    pub(super) fn plot(&self) -> Markup {
        let checks = &self.findings.tensors;
        let scale = Scale::of(checks.iter().filter_map(error));
        let along = |index: usize| format!("{:.1}", LEFT + (RIGHT - LEFT) * (index as f64 + 0.5) / checks.len() as f64);
        let height = |error| format!("{:.1}", scale.height(error));
        let unmeasured = checks.iter().any(|check| error(check).is_none()).then(|| ("no size".to_owned(), None));
        let radius = if checks.len() > 300 { 2.2 } else { 3.5 };
        let mut order: Vec<usize> = (0..checks.len()).collect();
        order.sort_by_key(|&index| self.mark(index));
        html! {
            section #errors .card {
                div.bar {
                    h2 { "Error along the graph" }
                    (chip(Mark::Passed, "passes"))
                    @if self.findings.harmless > 0 { (chip(Mark::Harmless, "harmless")) }
                    (chip(Mark::Failed, "fails"))
                    (chip(Mark::First, "first to diverge"))
                }
                svg.plot viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label="The overall error of each tensor" {
                    @for (label, error) in scale.ticks().chain([("exact".to_owned(), Some(0.0))]).chain(unmeasured) {
                        line x1=(LEFT) x2=(RIGHT) y1=(height(error)) y2=(height(error)) {}
                        text.tick x=(LEFT - 8.0) y=(height(error)) dy="4" { (label) }
                    }
                    text.along x=(LEFT.midpoint(RIGHT)) y=(HEIGHT - 8.0) {
                        "‖got − expected‖ / ‖expected‖ of " (checks.len()) " tensors, from the inputs to the outputs"
                    }
                    @for index in order {
                        @let (check, mark) = (&checks[index], self.mark(index));
                        @if mark == Mark::First {
                            line.culprit x1=(along(index)) x2=(along(index)) y1=(TOP - APART) y2=(BOTTOM + APART) {}
                        }
                        a href={ "#node-" (check.position) } tabindex="-1" {
                            circle class=(mark.class()) cx=(along(index)) cy=(height(error(check))) r=(if mark == Mark::First { 6.0 } else { radius }) {
                                title { (plain(&check.comparison.name)) " (" (plain(&check.operator)) ")" }
                            }
                        }
                    }
                }
            }
        }
    }
}
