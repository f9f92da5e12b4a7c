//! `export`: trajectories as training data.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clotho_core::Verdict;
use clotho_datasets::examples::Unfit;
use clotho_datasets::export::{FileFormat, Novel, Writer};
pub use clotho_datasets::export::{Format, Recipe, Trainer};
use serde::Serialize;

use crate::delivering::{Dataset, Delivered, Delivery, refusal};
use crate::{App, AppError, Event, Filter, Rated, Result, files};

pub struct Request {
    /// A recipe needs none.
    pub format: Option<Format>,
    /// `None` is standard output. For a recipe, it may be a folder.
    pub output: Option<PathBuf>,
    pub filter: Filter,
    pub recipe: Option<Recipe>,
    pub delivery: Delivery,
}

#[derive(Debug, Serialize)]
pub struct Exported {
    pub format: Format,
    pub output: Option<String>,
    pub rows: usize,
    /// How many matched the filters.
    pub trajectories: usize,
    pub left_out: LeftOut,
    pub recipe: Option<Written>,
    #[serde(flatten)]
    pub delivered: Delivered,
}

/// A recipe's config or script.
#[derive(Debug, Serialize)]
pub struct Written {
    pub trainer: Trainer,
    pub file: String,
    /// To be run in the file's folder.
    pub command: String,
}

/// Rows that the ratings called for, and that would teach the wrong thing.
#[derive(Debug, Default, Serialize)]
pub struct LeftOut {
    pub failed: usize,
    pub redacted: usize,
    pub masked: usize,
    pub after_bad: usize,
}

/// Where the rows go, and in what form.
struct Plan<'a> {
    request: &'a Request,
    format: Format,
    file_format: FileFormat,
}

impl App {
    pub fn export(&self, request: &Request) -> Result<Exported> {
        let Request { format, output, recipe, delivery, .. } = request;
        let format = match recipe {
            Some(recipe) => recipe.format(*format).map_err(|why| AppError::Input(why.into()))?,
            None => format.ok_or(AppError::Input("choose a --format, or a --recipe".into()))?,
        };
        let Some(output) = output else {
            if recipe.is_some() || delivery.push.is_some() {
                return Err(AppError::Input("--recipe and --push need files; name one with --output".into()));
            }
            let plan = Plan { request, format, file_format: delivery.file_format.unwrap_or_default() };
            return self.write_rows(&plan, io::stdout(), Path::new("standard output")).map(|(done, _)| done);
        };
        let (path, file_format) = data_file(output, request)?;
        let script = recipe.as_ref().map(|recipe| script(recipe, format, &path, file_format)).transpose()?;
        self.vet_delivery(delivery)?;
        if recipe.is_some() {
            fs::create_dir_all(files::parent(&path)).map_err(AppError::io(output))?;
        }

        let plan = Plan { request, format, file_format };
        // A link keeps pointing at the file, and a named pipe stays one.
        let mut done = match fs::canonicalize(&path) {
            Ok(pipe) if !pipe.is_file() && delivery.push.is_some() => {
                return Err(refusal(&path, "--push needs a plain file"));
            }
            Ok(pipe) if !pipe.is_file() => {
                let pipe = File::create(&pipe).map_err(AppError::io(&path))?;
                return self.write_rows(&plan, pipe, &path).map(|(done, _)| done);
            }
            target => files::write_whole(target.as_ref().unwrap_or(&path), |file| {
                let (done, novel) = self.write_rows(&plan, &*file, &path)?;
                novel.hoist(file).map(|()| done).map_err(AppError::io(&path))
            })?,
        };
        if let Some((recipe, (file, text))) = recipe.as_ref().zip(script) {
            files::write_text(&file, &text)?;
            let file = file.display().to_string();
            done.recipe = Some(Written { trainer: recipe.trainer, file, command: recipe.command() });
        }
        let (files, facts) =
            (std::slice::from_ref(&path), &[("Trajectories", done.trajectories.to_string())]);
        let dataset = Dataset { output: &path, files, format, file_format, rows: done.rows, facts };
        Ok(Exported { delivered: self.present(&dataset, delivery)?, ..done })
    }

    fn write_rows(&self, plan: &Plan<'_>, file: impl Write + Send, path: &Path) -> Result<(Exported, Novel)> {
        let Plan { request: Request { output, filter, recipe, .. }, format, file_format } = *plan;
        let mut writer = Writer::new(file, file_format, format).map_err(AppError::io(path))?;
        let [(rating, rated), (judge, judged)] = [filter.rating, filter.judge].map(by_turn);
        let filter = &Filter { rating: rated, judge: judged, ..filter.clone() };
        // What a judge called good is not exported as good if a person has overruled it.
        let rating = rating.or(judge.filter(|verdict| *verdict == Verdict::Good));
        let output = output.is_some().then(|| path.display().to_string());
        let (left_out, delivered) = Default::default();
        let mut done =
            Exported { format, output, rows: 0, trajectories: 0, left_out, recipe: None, delivered };
        let mut archive = self.archive()?;
        archive.each(filter, |trajectory| {
            if self.interrupt().is_raised() {
                return Err(AppError::Failed("stopped before the export was whole".into()));
            }
            if !format.selects(&trajectory, rating, judge) {
                return Ok(());
            }
            for row in format.rows(&trajectory, rating.or(judge)) {
                *match row.and_then(|row| recipe.iter().try_fold(row, |row, recipe| recipe.adapt(row))) {
                    Ok(row) => writer.write(row).map(|()| &mut done.rows).map_err(AppError::io(path))?,
                    Err(Unfit::Failed) => &mut done.left_out.failed,
                    Err(Unfit::Redacted) => &mut done.left_out.redacted,
                    Err(Unfit::Masked) => &mut done.left_out.masked,
                    Err(Unfit::Spoilt) => &mut done.left_out.after_bad,
                } += 1;
            }
            done.trajectories += 1;
            if done.output.is_some() {
                self.tell(Event::Counting { label: "Exporting", done: done.trajectories, total: None });
            }
            Ok(())
        })?;
        if let Some(model) = filter.model.as_ref().filter(|_| recipe.is_some() && done.trajectories == 0) {
            return Err(AppError::Input(format!(
                "no trajectory of the model `{model}` matches. Here --model is a filter, and --base-model names \
                 the model that the recipe trains"
            )));
        } else if done.rows == 0 {
            self.warn(format!("the export has no rows: {}", done.why_empty(archive.facets()?.total)));
        }
        Ok((done, writer.finish().map_err(AppError::io(path))?))
    }
}

fn data_file(output: &Path, Request { recipe, delivery, .. }: &Request) -> Result<(PathBuf, FileFormat)> {
    let file_format = delivery.file_format_of(output)?;
    if recipe.is_some() && !output.is_file() && (output.is_dir() || FileFormat::of(output).is_none()) {
        let file_format = delivery.file_format.unwrap_or_default();
        Ok((output.join(format!("train.{file_format}")), file_format))
    } else if output.is_dir() {
        Err(refusal(output, "this is a folder; name a file in it"))
    } else if recipe.is_none() && !files::parent(output).is_dir() {
        Err(refusal(output, "its folder does not exist; create that first"))
    } else {
        let why = "end the name with .jsonl, .parquet or .arrow, or give - for standard output";
        Ok((output.to_owned(), file_format.ok_or_else(|| refusal(output, why))?))
    }
}

/// Where the recipe goes, and its text. People edit these, so another that is there is not replaced.
fn script(
    recipe: &Recipe,
    format: Format,
    data: &Path,
    file_format: FileFormat,
) -> Result<(PathBuf, String)> {
    let text = recipe.write(format, &data.file_name().unwrap_or_default().to_string_lossy(), file_format);
    let path = data.with_file_name(recipe.file_name());
    if path.exists() && fs::read(&path).map_err(AppError::io(&path))? != text.as_bytes() {
        return Err(refusal(
            &path,
            "this has other settings, or was edited; delete it, or export to another folder",
        ));
    }
    Ok((path, text))
}

/// A verdict to look for in each turn, which a trajectory's own does not show, and what to ask of the store.
fn by_turn(rated: Option<Rated>) -> (Option<Verdict>, Option<Rated>) {
    match rated {
        Some(Rated::Good) => (Some(Verdict::Good), Some(Rated::Anywhere)),
        Some(Rated::Bad) => (Some(Verdict::Bad), Some(Rated::Anywhere)),
        _ => (None, rated),
    }
}

impl Exported {
    fn why_empty(&self, stored: usize) -> String {
        let matched = self.trajectories;
        match (self.left_out.reasons(), self.format) {
            _ if stored == 0 => {
                "the store is empty. Record with `clotho serve`, or run `clotho import`".into()
            }
            _ if matched == 0 => {
                format!("no trajectory of {stored} matches the filters. Try them with `clotho list`")
            }
            (Some(reasons), _) => {
                format!("every row was left out ({reasons}). Rate or correct other replies")
            }
            (None, Format::Dpo) => format!(
                "no trajectory of {matched} has a preference, a correction, or a good and a bad reply to one \
                 prompt. Compare or correct replies in the page of `clotho serve`"
            ),
            (None, Format::Sft) => format!(
                "no trajectory of {matched} has a reply to imitate. Rate some good, or correct them, in the \
                 page of `clotho serve` or with `clotho rate`"
            ),
            (None, _) => format!(
                "no trajectory of {matched} has such a rating. Rate some in the page of `clotho serve`, or \
                 with `clotho rate` or `clotho judge`"
            ),
        }
    }
}

impl LeftOut {
    /// In words, if there are any.
    pub fn reasons(&self) -> Option<String> {
        let counts = [
            (self.failed, "with a failed or empty reply"),
            (self.redacted, "with a redacted secret in the reply"),
            (self.masked, "with a reply that was imported with `weight: 0`"),
            (self.after_bad, "rated good only after a bad or failed turn"),
        ];
        let reasons =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, why)| format!("{count} {why}"));
        reasons.reduce(|all, next| format!("{all}, {next}"))
    }
}
