//! Finds the training and held-out files of a hub dataset from their names, as the hub's own
//! tools do: `data/train-00000-of-00002.parquet`, `subset/test.jsonl`, `subset/validation/0.csv`.

use std::collections::BTreeSet;

use clotho_datasets::{Flaw, is_data_file};
use clotho_remote::{Hub, Repo, RepoKind};

use crate::EnvError;
use crate::items::DataFile;
use crate::split::Side;

const INSTEAD: &str = "name a data file in place of the dataset";
const NOT_DATA: [&str; 5] =
    ["dataset_info.json", "dataset_infos.json", "dataset_dict.json", "config.json", "state.json"];

#[derive(Clone, Copy)]
pub(crate) struct Dataset<'a> {
    id: &'a str,
    subset: Option<&'a str>,
}

/// The files of one subset, none of them downloaded yet.
pub(crate) struct Listing {
    id: String,
    repo: Repo,
    files: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Split {
    Train,
    Test,
    Validation,
}

impl<'a> Dataset<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (id, subset) = text.split_once(':').map_or((text, None), |(id, subset)| (id, Some(subset)));
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        id.split_once('/')
            .filter(|(owner, name)| is_part(owner) && is_part(name))
            .map(|_| Self { id, subset })
    }

    pub fn short_name(self) -> &'a str {
        self.id.rsplit('/').next().unwrap_or(self.id)
    }

    pub fn list(self, hub: &Hub) -> Result<Listing, EnvError> {
        let repo = hub.repo(RepoKind::Dataset, self.id, None).map_err(EnvError::download(INSTEAD))?;
        let files =
            self.select(repo.files()).map_err(|flaw| EnvError::Layout { id: self.id.into(), flaw })?;
        Ok(Listing { id: self.id.into(), repo, files })
    }

    fn select(self, files: &[String]) -> Result<Vec<String>, Flaw> {
        let is_data = |file: &&String| {
            is_data_file(file)
                && !file.split('/').any(|part| part.starts_with('.') || NOT_DATA.contains(&part))
        };
        let files: Vec<_> = files.iter().filter(is_data).collect();
        let subsets: BTreeSet<_> = files.iter().map(|file| subset_of(file)).collect();
        let choose = || {
            let names: Vec<_> = subsets.iter().map(String::as_str).collect();
            format!("add one of these after a colon, as in {}:{}: {}", self.id, names[0], names.join(", "))
        };
        let subset = match (self.subset, subsets.first()) {
            (_, None) => return Err(Flaw::new("has no Parquet, JSON or CSV files", INSTEAD)),
            (Some(subset), _) if subsets.contains(subset) => subset,
            (Some(subset), _) => return Err(Flaw::new(format!("has no subset `{subset}`"), choose())),
            (None, Some(only)) if subsets.len() == 1 => only,
            (None, _) if subsets.contains("default") => "default",
            (None, _) => return Err(Flaw::new("has several subsets", choose())),
        };
        Ok(files.into_iter().filter(|file| subset_of(file) == subset).cloned().collect())
    }
}

impl Listing {
    pub fn has(&self, side: Side) -> bool {
        !files_of(&self.files, side).is_empty()
    }

    pub fn download(&self, side: Side) -> Result<Vec<DataFile>, EnvError> {
        self.fetch(files_of(&self.files, side))
    }

    /// By the name that the hub's own tools take.
    pub fn download_split(&self, split: &str) -> Result<Vec<DataFile>, EnvError> {
        let is_in = |file: &&String| match split_named(split) {
            Some(Split::Train) => matches!(split_of(file), Some(Split::Train) | None),
            Some(known) => split_of(file) == Some(known),
            None => file.contains(split),
        };
        self.fetch(in_one_format(self.files.iter().filter(is_in).map(String::as_str).collect()))
    }

    fn fetch(&self, files: Vec<&str>) -> Result<Vec<DataFile>, EnvError> {
        // Offline, a listing shows only what is cached, and part of a split must not pass for all.
        if files.is_empty() || files.iter().any(|file| shard_count(file) > Some(files.len())) {
            let flaw = if self.repo.is_offline() {
                Flaw::new("is only partly in the cache", "run again with the hub in reach")
            } else {
                Flaw::new(
                    "lacks some or all of the files of its split",
                    format!("use it with `eval` only, choose another `dataset_split`, or {INSTEAD}"),
                )
            };
            return Err(EnvError::Layout { id: self.id.clone(), flaw });
        }
        let get = |file| self.repo.get(file).map(|path| DataFile::downloaded(&self.id, file, path));
        files.into_iter().map(get).collect::<Result<_, _>>().map_err(EnvError::download(INSTEAD))
    }
}

fn files_of(files: &[String], side: Side) -> Vec<&str> {
    let preferred = match side {
        Side::Training => [Some(Split::Train), None],
        Side::HeldOut => [Some(Split::Test), Some(Split::Validation)],
    };
    let in_split =
        |split| files.iter().map(String::as_str).filter(|file| split_of(file) == split).collect::<Vec<_>>();
    in_one_format(preferred.into_iter().map(in_split).find(|files| !files.is_empty()).unwrap_or_default())
}

/// Some datasets carry the same rows in several formats.
fn in_one_format(mut files: Vec<&str>) -> Vec<&str> {
    let mut formats = [".parquet", ".jsonl", ".json", ".csv"].into_iter();
    if let Some(format) = formats.find(|format| files.iter().any(|file| file.contains(format))) {
        files.retain(|file| file.contains(format));
    }
    files.sort_unstable();
    files
}

/// The last word of the path that names a split.
fn split_of(path: &str) -> Option<Split> {
    path.rsplit(|c: char| !c.is_ascii_alphabetic()).find_map(split_named)
}

fn split_named(word: &str) -> Option<Split> {
    match word.to_lowercase().as_str() {
        "train" | "training" => Some(Split::Train),
        "test" | "testing" | "eval" | "evaluation" => Some(Split::Test),
        "validation" | "valid" | "val" | "dev" => Some(Split::Validation),
        _ => None,
    }
}

fn subset_of(path: &str) -> String {
    let folders = path.rsplit_once('/').map_or("default", |(folders, _)| folders).split('/');
    let folders: Vec<_> =
        folders.filter(|folder| *folder != "data" && split_named(folder).is_none()).collect();
    if folders.is_empty() { "default".into() } else { folders.join("/") }
}

fn shard_count(path: &str) -> Option<usize> {
    path.rsplit_once("-of-")?.1.split(['.', '-']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The training files, a bar, and the held-out files; or the complaint.
    fn sides(name: &str, files: &str) -> String {
        let files: Vec<_> = files.split(' ').map(String::from).collect();
        match Dataset::parse(name).unwrap().select(&files) {
            Ok(files) => {
                [Side::Training, Side::HeldOut].map(|side| files_of(&files, side).join(" ")).join(" | ")
            }
            Err(flaw) => flaw.to_string(),
        }
    }

    #[test]
    fn the_usual_layouts_are_understood() {
        for (files, expected) in [
            ("README.md dataset_infos.json rows.csv", "rows.csv | "),
            ("dev.jsonl test.jsonl train.jsonl stats.json", "train.jsonl | test.jsonl"),
            (
                "data/train-1.parquet data/train-0.parquet train.csv",
                "data/train-0.parquet data/train-1.parquet | ",
            ),
            ("en/train/0.json.gz en/validation/0.json.gz", "en/train/0.json.gz | en/validation/0.json.gz"),
            ("contest_train.csv latest.csv extra/test.csv", "contest_train.csv | "),
        ] {
            assert_eq!(sides("a/b", files), expected);
        }
    }

    #[test]
    fn a_subset_is_never_guessed() {
        let files = "easy/train.csv hard/train.csv hard/test.csv";
        assert_eq!(sides("a/b:hard", files), "hard/train.csv | hard/test.csv");
        assert!(sides("a/b", files).ends_with("as in a/b:easy: easy, hard"));
        assert!(sides("a/b:herd", files).starts_with("has no subset `herd`"));
        assert!(sides("a/b", "load.py").starts_with("has no Parquet"));
    }
}
