//! Which columns of a table make which tensor.

use std::convert::Infallible;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};

use super::{Head, Tables};
use crate::cli::io::Formats;
use crate::cli::io::axes::holding;
use crate::error::Error;
use crate::graph::Fact;

/// How many names of columns a message lists.
const LISTED: usize = 12;

/// One `--columns`.
#[derive(Clone)]
pub(super) struct Selection {
    tensor: Option<String>,
    /// Names, numbers, and ranges of either.
    columns: Vec<String>,
}

impl FromStr for Selection {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let (tensor, columns) = text.split_once('=').map_or((None, text), |(name, rest)| (Some(name.into()), rest));
        Ok(Self { tensor, columns: columns.split(',').map(|column| column.trim().to_owned()).collect() })
    }
}

impl Tables {
    /// The columns that are asked for by name.
    pub(super) fn mentioned(&self) -> impl Iterator<Item = &str> {
        let columns = self.columns.iter().flat_map(|selection| &selection.columns);
        columns.flat_map(|column| column.split(".."))
    }

    pub(super) fn has_selection(&self) -> bool {
        !self.columns.is_empty()
    }

    fn selection(&self, tensor: &str) -> Option<&Selection> {
        let with = |name: Option<&str>| self.columns.iter().rfind(|selection| selection.tensor.as_deref() == name);
        with(Some(tensor)).or_else(|| with(None))
    }
}

/// Whether a header's cell is `name` or `name[…]`. A bare number is data, not a name.
pub(super) fn is_column_of(cell: &str, name: &str) -> bool {
    (cell == name && name.parse::<usize>().is_err()) || index_in(cell, name).is_some()
}

pub(super) fn is_column_in_any_case(cell: &str, name: &str) -> bool {
    is_column_of(&cell.to_lowercase(), &name.to_lowercase())
}

/// What stands between the brackets of `name[…]`.
fn index_in<'a>(cell: &'a str, name: &str) -> Option<&'a str> {
    cell.strip_prefix(name)?.strip_prefix('[')?.strip_suffix(']')
}

impl Head {
    /// Whether the header or the user says which columns are this tensor's.
    pub(super) fn assigns(&self, tensor: &str, tables: &Tables) -> bool {
        let is_selected = tables.columns.iter().any(|selection| selection.tensor.as_deref() == Some(tensor));
        is_selected || !self.named(tensor).is_empty()
    }

    /// Those columns. There may be none.
    pub(super) fn assigned(&self, tensor: &str, tables: &Tables) -> Result<Vec<usize>> {
        match tables.selection(tensor).filter(|selection| selection.tensor.is_some()) {
            Some(selection) => self.find(&selection.columns),
            None => Ok(self.named(tensor)),
        }
    }

    /// The columns that the user picked, or else those of the tensor's name, or else all but `except`.
    pub(super) fn columns_for(
        &self,
        name: &str,
        wanted: &Fact,
        formats: &Formats,
        except: &[usize],
    ) -> Result<Vec<usize>> {
        if let Some(selection) = formats.tables.selection(name) {
            return self.find(&selection.columns);
        }
        let named = self.named(name);
        // Under the header `x,y,z`, an input `x` of three values takes all three.
        let fills_a_row =
            wanted.dims.as_ref().is_none_or(|dims| holding(named.len(), &dims[dims.len().min(1)..]).is_some());
        if named.len() > 1 || (named.len() == 1 && fills_a_row) {
            return Ok(named);
        }
        let is_fed = |column: &usize| self.is_used[*column] && !except.contains(column);
        let columns: Vec<usize> = (0..self.is_used.len()).filter(is_fed).collect();
        if !self.names.is_empty()
            && let Some(unnamed) = columns.iter().find(|&&column| self.name(column).is_none())
        {
            bail!(
                Error::input(format_args!("column {} has no name, so it may be an index and not data", unnamed + 1))
                    .with_hint("--columns picks the columns to feed")
            );
        }
        // A model does not know its features' names, so only the user can tell that their order is wrong.
        if !self.names.is_empty() && columns.len() > 1 {
            let listed: Vec<String> = columns.iter().take(LISTED).map(|&column| self.label(column)).collect();
            let more = if columns.len() > LISTED { "…" } else { "" };
            formats.note(format_args!(
                "`{name}` takes the columns {}{more} in this order (see --columns)",
                listed.join(", ")
            ));
        }
        Ok(columns)
    }

    /// The columns of a tensor's name, in the order of their indices if all have one.
    fn named(&self, name: &str) -> Vec<usize> {
        let mut columns = self.headed(|cell| is_column_of(cell, name));
        if columns.is_empty() {
            columns = self.headed(|cell| is_column_in_any_case(cell, name));
        }
        let index =
            |column: &usize| index_in(&self.names[*column].to_lowercase(), &name.to_lowercase())?.parse::<usize>().ok();
        if columns.iter().all(|column| index(column).is_some()) {
            columns.sort_by_cached_key(index);
        }
        columns
    }

    fn headed(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<usize> {
        (0..self.names.len()).filter(|&column| is_wanted(&self.names[column])).collect()
    }

    /// Columns by their names, their numbers from 1, or ranges `FIRST..LAST` of either.
    pub(crate) fn find(&self, columns: &[String]) -> Result<Vec<usize>> {
        let mut found = Vec::new();
        for column in columns {
            match column.split_once("..").filter(|_| !self.names.contains(column)) {
                Some((first, last)) => {
                    let range = self.position(first)?..=self.position(last)?;
                    ensure!(!range.is_empty(), "its column `{first}` comes after `{last}`");
                    found.extend(range);
                }
                None => found.push(self.position(column)?),
            }
        }
        Ok(found)
    }

    fn position(&self, column: &str) -> Result<usize> {
        if let Ok(number) = column.parse::<usize>()
            && (1..=self.is_used.len()).contains(&number)
        {
            return Ok(number - 1);
        }
        let mut found = self.headed(|name| name == column);
        if found.is_empty() {
            found = self.headed(|name| name.to_lowercase() == column.to_lowercase());
        }
        match found[..] {
            [] => {}
            [only] => return Ok(only),
            [first, second, ..] => bail!(
                Error::input(format_args!("columns {} and {} are both named `{column}`", first + 1, second + 1))
                    .with_hint("--columns and --keep take a column's number too")
            ),
        }
        let hint = match &self.names[..self.names.len().min(LISTED)] {
            [] => format!("it has {} columns and no header", self.is_used.len()),
            names => format!("its header starts with `{}`", names.join("`, `")),
        };
        bail!(Error::input(format_args!("it has no column `{column}`")).with_hint(hint))
    }

    /// A column's name, or else its number.
    pub(crate) fn label(&self, column: usize) -> String {
        self.name(column).cloned().unwrap_or_else(|| (column + 1).to_string())
    }

    fn name(&self, column: usize) -> Option<&String> {
        self.names.get(column).filter(|name| !name.is_empty())
    }
}
