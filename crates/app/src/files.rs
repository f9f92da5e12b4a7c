//! Writing so that a kill or a power cut leaves the old thing or the new, never a part of one.
//! Unfinished work has a name that starts with a dot, and nothing reads it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{AppError, Result};

/// The version of every record that this build writes, and the newest that it reads.
const FORMAT: u64 = 1;
pub(crate) const DRAFT: &str = ".draft-";

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u64,
    #[serde(flatten)]
    record: &'a T,
}

pub(crate) fn write_record(path: &Path, record: &impl Serialize) -> Result<()> {
    write_whole(path, |draft| {
        let json = serde_json::to_vec_pretty(&Versioned { format: FORMAT, record });
        json.map_err(io::Error::from).and_then(|json| draft.write_all(&json)).map_err(AppError::io(path))
    })
}

/// Replaces the file `path` with what `fill` writes, for its owner alone. If `fill` fails, nothing changes.
pub(crate) fn write_whole<T>(path: &Path, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let mut draft =
        tempfile::Builder::new().prefix(DRAFT).tempfile_in(parent(path)).map_err(AppError::io(path))?;
    let filled = fill(draft.as_file_mut())?;
    let commit = || -> io::Result<()> {
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        sync(parent(path))
    };
    commit().map_err(AppError::io(path))?;
    Ok(filled)
}

/// In whatever encoding it was saved.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    clotho_datasets::read_text(path).map_err(|why| AppError::Input(why.to_string()))
}

/// As [`write_whole`].
pub(crate) fn write_text(path: &Path, text: &str) -> Result<()> {
    write_whole(path, |draft| draft.write_all(text.as_bytes()).map_err(AppError::io(path)))
}

pub(crate) fn read_record<T: DeserializeOwned>(path: &Path) -> Result<T> {
    read_versioned(path, "its folder")
}

/// For a record whose folder holds other things, which nobody should be told to delete.
pub(crate) fn read_lone_record<T: DeserializeOwned>(path: &Path) -> Result<T> {
    read_versioned(path, "it")
}

fn read_versioned<T: DeserializeOwned>(path: &Path, disposable: &str) -> Result<T> {
    let damaged = |error| {
        AppError::Input(format!(
            "{} is damaged ({error}); restore it, or delete {disposable}",
            path.display()
        ))
    };
    let json: serde_json::Value =
        serde_json::from_slice(&fs::read(path).map_err(AppError::io(path))?).map_err(damaged)?;
    match json["format"].as_u64() {
        Some(newer) if newer > FORMAT => Err(AppError::Input(format!(
            "{} has format {newer}, and this version reads up to {FORMAT}; upgrade Clotho",
            path.display()
        ))),
        _ => serde_json::from_value(json).map_err(damaged),
    }
}

/// Makes the folder `path` appear whole, with what `fill` puts in it. It fails if one is there.
pub(crate) fn publish<T>(path: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    create_private(parent(path))?;
    let draft =
        tempfile::Builder::new().prefix(DRAFT).tempdir_in(parent(path)).map_err(AppError::io(path))?;
    let filled = fill(draft.path())?;
    let commit = || -> io::Result<()> {
        fs::read_dir(draft.path())?.try_for_each(|entry| sync(&entry?.path()))?;
        sync(draft.path())?;
        fs::rename(draft.path(), path)?;
        sync(parent(path))
    };
    commit().map_err(AppError::io(path))?;
    Ok(filled)
}

/// Makes the file `path` appear whole, as `fill` writes it by name. It fails if one is there.
pub(crate) fn publish_file<T>(path: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let draft = tempfile::Builder::new().prefix(DRAFT).make_in(parent(path), |name| File::create_new(name));
    let draft = draft.map_err(AppError::io(path))?;
    let filled = fill(draft.path())?;
    let commit = || -> io::Result<()> {
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path)?;
        sync(parent(path))
    };
    commit().map_err(AppError::io(path))?;
    Ok(filled)
}

/// Makes the folder `path` vanish whole.
pub(crate) fn withdraw(path: &Path) -> Result<()> {
    let remove = || -> io::Result<()> {
        let draft = tempfile::Builder::new().prefix(DRAFT).tempdir_in(parent(path))?;
        fs::rename(path, draft.path().join("removed"))?;
        sync(parent(path))?;
        draft.close()
    };
    remove().map_err(AppError::io(path))
}

pub(crate) fn create_private(dir: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(AppError::io(dir))
}

/// The finished folders in `dir`, by name. A folder that does not exist yet has none.
pub(crate) fn folders(dir: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(AppError::io(dir))?,
    };
    let folders = entries.flatten().filter(|entry| entry.path().is_dir());
    let mut names = Vec::from_iter(folders.filter_map(|entry| entry.file_name().into_string().ok()));
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
