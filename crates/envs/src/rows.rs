//! Rows with all their columns, for environments that say themselves what a row means.

use std::path::Path;

use clotho_datasets::{Column, is_data_file};
use serde_json::{Map, Value};

use crate::hub::Dataset;
use crate::items::DataFile;
use crate::split::{self, Side};
use crate::{EnvError, Item, Purpose, Services};

/// With where to find it.
pub(crate) type Row = (String, Map<String, Value>);

pub(crate) struct Reader<'a> {
    /// A file is looked for here first.
    pub folder: &'a Path,
    /// Those that are found in any case, and whose numbers are text.
    pub columns: &'a [Column],
    pub services: &'a dyn Services,
    pub skipped: Vec<String>,
}

impl Reader<'_> {
    /// Of a data file, or of that split of a hub dataset.
    pub fn named(&mut self, name: &str, split: &str) -> Result<Vec<Row>, EnvError> {
        match self.dataset(name) {
            Some(dataset) => self.read(&dataset.list(self.services.hub())?.download_split(split)?),
            None => self.file(&Some(self.folder.join(name)).filter(|it| it.exists()).unwrap_or(name.into())),
        }
    }

    /// A hub dataset's own held-out rows, if it has any beside its training split.
    pub fn companion(&mut self, name: &str, split: &str) -> Result<Option<Vec<Row>>, EnvError> {
        let Some(dataset) = self.dataset(name).filter(|_| split == "train") else { return Ok(None) };
        let listing = dataset.list(self.services.hub())?;
        listing.has(Side::HeldOut).then(|| self.read(&listing.download(Side::HeldOut)?)).transpose()
    }

    pub fn file(&mut self, path: &Path) -> Result<Vec<Row>, EnvError> {
        self.read(&[DataFile::at(path)])
    }

    fn dataset<'a>(&self, name: &'a str) -> Option<Dataset<'a>> {
        let is_file = is_data_file(name) || self.folder.join(name).exists() || Path::new(name).exists();
        Dataset::parse(name).filter(|_| !is_file)
    }

    fn read(&mut self, files: &[DataFile]) -> Result<Vec<Row>, EnvError> {
        let mut rows = Vec::new();
        for file in files {
            for row in file.rows(self.columns)? {
                match row? {
                    Ok(row) => rows.push((row.place.to_string(), row.fields)),
                    Err(bad) => self.skipped.push(bad.to_string()),
                }
            }
        }
        Ok(rows)
    }
}

/// The training items and the held-out ones, and how many of the first were left out as copies of the second.
pub(crate) fn sides(
    name: &str,
    (items, held_out): (Vec<Item>, Option<Vec<Item>>),
    purpose: Purpose,
    skipped: &[String],
) -> Result<(Vec<Item>, Vec<Item>, usize), EnvError> {
    let is_barren = match &held_out {
        Some(held_out) => purpose.trains() && items.is_empty() || purpose.evaluates() && held_out.is_empty(),
        None => items.is_empty(),
    };
    if is_barren {
        return Err(match skipped.first() {
            Some(first) => {
                EnvError::NoUsableRows { name: name.into(), skipped: skipped.len(), first: first.clone() }
            }
            None => EnvError::Invalid(format!("{name} has no items; give it `items` or a `dataset_name`")),
        });
    }
    let (mut training, held_out) = match held_out {
        Some(held_out) => (items, held_out),
        None => split::divide(items),
    };
    let overlap = split::remove_overlap(&mut training, &held_out);
    purpose.check(name, &training, &held_out)?;
    Ok((training, held_out, overlap))
}
