//! Finds the caller's columns under the names that a file gives them.

use serde_json::{Map, Value};

use crate::Flaw;
use crate::row::Cell;

/// A column that the caller wants. Case, spaces and punctuation in a file's names do not matter.
/// The name itself outranks a synonym, and that a last resort; two names of equal rank are an ambiguity, and reported.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    name: &'static str,
    synonyms: &'static [&'static str],
    last_resorts: &'static [&'static str],
    rivals: &'static [&'static str],
    required: bool,
}

impl Column {
    pub const fn required(name: &'static str, synonyms: &'static [&'static str]) -> Self {
        Self { name, synonyms, last_resorts: &[], rivals: &[], required: true }
    }

    pub const fn optional(name: &'static str, synonyms: &'static [&'static str]) -> Self {
        Self { name, synonyms, last_resorts: &[], rivals: &[], required: false }
    }

    /// Names that may mean something else when there is a better one, as `user` does beside `question`.
    pub const fn or(self, last_resorts: &'static [&'static str]) -> Self {
        Self { last_resorts, ..self }
    }

    /// Other columns that are better than a last resort too.
    pub const fn unless(self, rivals: &'static [&'static str]) -> Self {
        Self { rivals, ..self }
    }

    pub(crate) fn is_among(&self, names: &[&str]) -> bool {
        !self.candidates(names).is_empty()
    }

    fn candidates(&self, names: &[&str]) -> Vec<usize> {
        let called = |wanted: &[&str]| -> Vec<usize> {
            let is_wanted = |name| wanted.iter().any(|wanted| letters(wanted).eq(letters(name)));
            (0..names.len()).filter(|&at| is_wanted(names[at])).collect()
        };
        let last_resorts = if called(self.rivals).is_empty() { self.last_resorts } else { &[] };
        let ranks = [&[self.name], self.synonyms, last_resorts];
        ranks.into_iter().map(called).find(|found| !found.is_empty()).unwrap_or_default()
    }

    fn position(&self, names: &[&str]) -> Result<Option<usize>, Flaw> {
        let name = self.name;
        match self.candidates(names)[..] {
            [] if self.required => Err(Flaw::new(
                format!("no `{name}` column (found {})", listed(names)),
                format!("add one, or rename the column that holds it to `{name}`"),
            )),
            [] => Ok(None),
            [only] => Ok(Some(only)),
            [first, second, ..] => Err(Flaw::new(
                format!("both `{}` and `{}` could be the {name}", names[first], names[second]),
                format!("name exactly one column `{name}`"),
            )),
        }
    }
}

/// Whether a header has every required column, and no wanted one twice.
pub(crate) fn check_header(columns: &[Column], names: &[&str]) -> Result<(), Flaw> {
    columns.iter().try_for_each(|column| column.position(names).map(drop))
}

/// The fields of a [`crate::Row`].
pub(crate) fn pick(columns: &[Column], cells: Vec<Cell>) -> Result<Map<String, Value>, Flaw> {
    let names: Vec<_> = cells.iter().map(|cell| cell.name.as_str()).collect();
    let positions: Vec<_> = columns.iter().map(|column| column.position(&names)).collect::<Result<_, _>>()?;
    let mut fields = Map::new();
    for (at, cell) in cells.into_iter().enumerate() {
        match columns.iter().zip(&positions).find(|(_, position)| **position == Some(at)) {
            None => fields.insert(cell.name, cell.value),
            Some((Column { name, required: true, .. }, _)) if cell.value.is_null() => {
                return Err(Flaw::empty(name));
            }
            Some(_) if cell.value.is_null() => None,
            Some((column, _)) => {
                fields.insert(column.name.into(), cell.spelling.map_or(cell.value, Value::String))
            }
        };
    }
    Ok(fields)
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}

pub(crate) fn listed(names: &[&str]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{name:.40}`")).collect();
    match names.len() {
        0 => "none".into(),
        1..=SHOWN => shown.join(", "),
        all => format!("{} and {} more", shown.join(", "), all - SHOWN),
    }
}
