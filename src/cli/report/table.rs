//! A row for each tensor. The page's script sorts them.

use maud::{Markup, html};

use super::{Report, chip};
use crate::cli::page::plain;

const TEXT_COLUMNS: [&str; 5] = ["#", "Verdict", "Tensor", "Operator", "Type and shape"];
const NUMBER_COLUMNS: [&str; 4] = ["Values off", "Largest error", "Overall error", "Cosine"];

impl Report<'_> {
    pub(super) fn table(&self) -> Markup {
        html! {
            section #tensors .card {
                div.bar { h2 { "Tensors" } label { input #differing type="checkbox"; " only those that differ" } }
                div.rows {
                    table {
                        thead {
                            tr {
                                @for title in TEXT_COLUMNS { th aria-sort=[(title == "#").then_some("ascending")] { button { (title) } } }
                                @for title in NUMBER_COLUMNS { th.number { button { (title) } } }
                            }
                        }
                        tbody { @for index in 0..self.findings.tensors.len() { (self.row(index)) } }
                    }
                }
            }
        }
    }

    fn row(&self, index: usize) -> Markup {
        let check = &self.findings.tensors[index];
        let mark = self.mark(index);
        let comparison = &check.comparison;
        let found = check.comparison.differences.as_ref();
        let scientific = |error: f64| if error == 0.0 { "0".to_owned() } else { format!("{error:.2e}") };
        html! {
            tr class=(mark.class()) {
                td data-key=(index) { (index + 1) }
                td data-key=(-(mark as i8)) { (chip(mark, check.mark())) }
                td {
                    (self.link(check.position, &comparison.name))
                    @for remark in check.remarks() { small { (plain(&remark)) } }
                }
                td { (plain(&check.operator)) }
                td.form {
                    (plain(&comparison.got))
                    @if found.is_none() && !comparison.passed { small { "expected " (plain(&comparison.expected)) } }
                }
                (number(found.map(|found| found.mismatches as f64), |count| count.to_string()))
                (number(found.map(|found| found.max_abs_error), scientific))
                (number(check.overall_error(), scientific))
                (number(found.and_then(|found| found.cosine_similarity), |cosine| format!("{cosine:.6}")))
            }
        }
    }
}

/// A missing value sorts below all others.
fn number(value: Option<f64>, text: impl Fn(f64) -> String) -> Markup {
    html! { td.number data-key=(format!("{:e}", value.unwrap_or(-2.0).min(f64::MAX))) { (value.map(text).unwrap_or_default()) } }
}
