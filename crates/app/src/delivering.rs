//! What follows once a dataset's rows are written: a table, a card, and a push to the hub.

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use clotho_datasets::export::FileFormat;
use clotho_datasets::export::{Card, Format, Writer};
use clotho_datasets::{ReadError, Rows};
use clotho_remote::Push;
pub use clotho_remote::Pushed;
use serde::Serialize;

use crate::{App, AppError, Event, Result, files};

pub(crate) const README: &str = "README.md";

#[derive(Clone, Debug, Default)]
pub struct Delivery {
    pub file_format: Option<FileFormat>,
    /// A dataset on the hub, as `owner/name`.
    pub push: Option<String>,
    pub public: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Delivered {
    /// The data files.
    pub files: Vec<String>,
    pub card: Option<String>,
    pub pushed: Option<Pushed>,
}

/// Data files that are whole, in one folder.
pub(crate) struct Dataset<'a> {
    /// The one file, or else the folder.
    pub output: &'a Path,
    pub files: &'a [PathBuf],
    pub format: Format,
    pub file_format: FileFormat,
    pub rows: usize,
    /// How it was made, for the card.
    pub facts: &'a [(&'a str, String)],
}

impl Delivery {
    /// For a file of this name, which may say it too.
    pub(crate) fn file_format_of(&self, path: &Path) -> Result<Option<FileFormat>> {
        match (FileFormat::of(path), self.file_format) {
            (Some(named), Some(asked)) if named != asked => Err(AppError::Input(format!(
                "{}: --file-format is {asked}; end the name with .{asked}, or leave the flag out",
                path.display()
            ))),
            (named, asked) => Ok(named.or(asked)),
        }
    }
}

impl App {
    /// Refuses a push that cannot succeed. Call it before the work that makes the rows.
    pub(crate) fn vet_delivery(&self, delivery: &Delivery) -> Result<()> {
        let vetted = delivery.push.as_ref().map(|id| self.hub.vet_push(id, delivery.public));
        Ok(vetted.transpose().map(drop)?)
    }

    /// Takes a finished file of ShareGPT rows, whose secrets are redacted already. If a table is asked for,
    /// writes it beside the file under the same name, in place of any earlier one. A table or a push
    /// gets a card, which lists the `facts`.
    pub(crate) fn deliver(
        &self,
        jsonl: &Path,
        delivery: &Delivery,
        facts: &[(&str, String)],
    ) -> Result<Delivered> {
        let (format, file_format) = (Format::ShareGpt, delivery.file_format.unwrap_or_default());
        let (output, rows) = match file_format {
            FileFormat::Jsonl if delivery.push.is_none() => (jsonl.to_owned(), 0),
            FileFormat::Jsonl => (jsonl.to_owned(), self.each_row(jsonl, |_| Ok(()))?),
            table => {
                let path = jsonl.with_extension(table.to_string());
                let rows = files::write_whole(&path, |file| {
                    let mut writer = Writer::new(file, table, format).map_err(AppError::io(&path))?;
                    let rows = self.each_row(jsonl, |row| writer.write(row).map_err(AppError::io(&path)))?;
                    writer.finish().map(|_| rows).map_err(AppError::io(&path))
                })?;
                (path, rows)
            }
        };
        let files = std::slice::from_ref(&output);
        self.present(&Dataset { output: &output, files, format, file_format, rows, facts }, delivery)
    }

    /// Writes the card and pushes, as far as either is called for.
    pub(crate) fn present(&self, dataset: &Dataset<'_>, delivery: &Delivery) -> Result<Delivered> {
        let Dataset { output, files, format, file_format, rows, facts } = *dataset;
        let mut done = Delivered {
            files: files.iter().map(|it| it.display().to_string()).collect(),
            ..Delivered::default()
        };
        if file_format == FileFormat::Jsonl && delivery.push.is_none() {
            return Ok(done);
        }
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (names, repo) = (Vec::from_iter(files.iter().map(|it| name(it))), delivery.push.as_deref());
        let title = repo.map_or_else(|| name(&output.with_extension("")), str::to_owned);
        let card = Card { title: &title, format, file_format, files: &names, rows, repo, facts }.write();
        // A README that is there already is the user's, as may be the folder of a single file.
        let path = Some(output.join(README)).filter(|readme| output.is_dir() && !readme.exists());
        let path = path.unwrap_or_else(|| files[0].with_extension("card.md"));
        let card = self.redacted(&card);
        files::write_text(&path, &card)?;
        done.card = Some(path.display().to_string());

        let Some(id) = repo else { return Ok(done) };
        if rows == 0 {
            return Err(AppError::Input(format!("there are no rows, so nothing was pushed to `{id}`")));
        }
        let sent = names.into_iter().zip(files.iter().cloned()).chain([(README.to_owned(), path)]);
        let observer = Arc::clone(&self.observer);
        let on_progress = Arc::new(move |done: u64, total: u64| {
            let [done, total] = [done, total].map(|bytes| bytes.div_ceil(1 << 20) as usize);
            observer(Event::Counting { label: "Uploading (MB)", done, total: Some(total) });
        });
        let message = &format!("Upload {} with Clotho", crate::task::count(rows, "row"));
        let push = Push { id, public: delivery.public, files: &Vec::from_iter(sent), message, on_progress };
        let pushed = self.hub.push(&push).map_err(|error| {
            let text = format!("{} is written, but the push failed: {error}", output.display());
            if error.is_input() { AppError::Input(text) } else { AppError::Failed(text) }
        })?;
        if pushed.private && delivery.public {
            self.warn(format!("`{id}` was private and still is; its settings on the hub can change that"));
        }
        Ok(Delivered { pushed: Some(pushed), ..done })
    }

    /// A broken row is an error, since the file is one that we wrote.
    fn each_row(&self, path: &Path, mut take: impl FnMut(serde_json::Value) -> Result<()>) -> Result<usize> {
        let mut done = 0;
        for row in Rows::open(path, &[]).map_err(unreadable)? {
            if self.interrupt.is_raised() {
                return Err(AppError::Failed(format!("stopped; {} is whole", path.display())));
            }
            take(row.map_err(unreadable)?.map_err(|bad| AppError::Input(bad.to_string()))?.fields.into())?;
            done += 1;
            self.tell(Event::Counting { label: "Packing", done, total: None });
        }
        Ok(done)
    }
}

pub(crate) fn unreadable(error: ReadError) -> AppError {
    AppError::Input(error.to_string())
}

pub(crate) fn refusal(path: &Path, why: &str) -> AppError {
    AppError::Input(format!("{}: {why}", path.display()))
}

/// A model's name for a card, without the path of a folder on this machine.
pub(crate) fn shareable(model: &str) -> String {
    let folder = Some(Path::new(model)).filter(|path| path.is_dir()).and_then(Path::file_name);
    folder.map_or_else(|| model.into(), |name| name.to_string_lossy().into())
}
