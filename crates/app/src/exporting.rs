//! `export`: trajectories as training data.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clotho_core::Verdict;
use clotho_datasets::examples::Unfit;
pub use clotho_datasets::export::Format;
use clotho_datasets::export::Writer;
use serde::Serialize;

use crate::{App, AppError, Event, Filter, Rated, Result, files};

pub struct Request {
    pub format: Format,
    /// `None` is standard output.
    pub output: Option<PathBuf>,
    pub filter: Filter,
}

#[derive(Debug, Serialize)]
pub struct Exported {
    pub format: Format,
    pub output: Option<String>,
    pub rows: usize,
    /// How many matched the filters.
    pub trajectories: usize,
    pub left_out: LeftOut,
}

/// Rows that the ratings called for, and that would teach the wrong thing.
#[derive(Debug, Default, Serialize)]
pub struct LeftOut {
    pub failed: usize,
    pub redacted: usize,
    pub masked: usize,
    pub after_bad: usize,
}

impl App {
    pub fn export(&self, request: &Request) -> Result<Exported> {
        let Some(path) = &request.output else {
            return self.write_rows(request, Writer::jsonl(io::stdout()), Path::new("standard output"));
        };
        let refuse = |why| Err(AppError::Input(format!("{}: {why}", path.display())));
        let is_parquet = match path.extension().map(|it| it.to_ascii_lowercase()) {
            _ if path.is_dir() => return refuse("this is a folder; name a file in it"),
            _ if !files::parent(path).is_dir() => {
                return refuse("its folder does not exist; create that first");
            }
            Some(extension) if extension == "jsonl" => false,
            Some(extension) if extension == "parquet" => true,
            _ => return refuse("end the name with .jsonl or .parquet, or give - for standard output"),
        };
        let fill = |file: &mut File| {
            let writer =
                if is_parquet { Writer::parquet(file, request.format) } else { Ok(Writer::jsonl(file)) };
            self.write_rows(request, writer.map_err(AppError::io(path))?, path)
        };
        // A link keeps pointing at the file, and a named pipe stays one.
        match fs::canonicalize(path) {
            Ok(pipe) if !pipe.is_file() => fill(&mut File::create(&pipe).map_err(AppError::io(path))?),
            target => files::write_whole(target.as_ref().unwrap_or(path), fill),
        }
    }

    fn write_rows(
        &self,
        request: &Request,
        mut writer: Writer<impl Write + Send>,
        path: &Path,
    ) -> Result<Exported> {
        let Request { format, output, filter } = request;
        let [(rating, rated), (judge, judged)] = [filter.rating, filter.judge].map(by_turn);
        let filter = &Filter { rating: rated, judge: judged, ..filter.clone() };
        // What a judge called good is not exported as good if a person has overruled it.
        let rating = rating.or(judge.filter(|verdict| *verdict == Verdict::Good));
        let output = output.as_ref().map(|path| path.display().to_string());
        let mut done =
            Exported { format: *format, output, rows: 0, trajectories: 0, left_out: LeftOut::default() };
        let mut archive = self.archive()?;
        archive.each(filter, |trajectory| {
            if self.interrupt().is_raised() {
                return Err(AppError::Failed("stopped before the export was whole".into()));
            }
            if !format.selects(&trajectory, rating, judge) {
                return Ok(());
            }
            for row in format.rows(&trajectory, rating.or(judge)) {
                *match row {
                    Ok(row) => writer.write(&row).map(|()| &mut done.rows).map_err(AppError::io(path))?,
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
        if done.rows == 0 {
            self.warn(format!("the export has no rows: {}", done.why_empty(archive.facets()?.total)));
        }
        writer.finish().map_err(AppError::io(path))?;
        Ok(done)
    }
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
