//! `compress`: files of ShareGPT, made to fit a model's context. Every row that can be read comes out.

mod pipeline;
mod plan;
mod settings;
mod summariser;
mod tally;

use std::cell::RefCell;
use std::fs;
use std::io::{self, Write};
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clotho_core::Rng;
use clotho_datasets::compress::{self, COLUMNS, Compressor};
use clotho_datasets::export::{Format, SNIFFED_BYTES, Writer};
use clotho_datasets::{BadRow, Rows};
use jiff::Zoned;
use serde::Serialize;
use serde_json::{Value, json};

use self::pipeline::Pipeline;
use self::plan::Plan;
use self::settings::Settings;
use self::summariser::Summariser;
use self::tally::Tally;
use crate::delivering::{Dataset, Delivered, Delivery, shareable, unreadable};
use crate::importing::Skipped;
use crate::{App, AppError, Event, Overrides, Result, files, machine};

const METRICS: &str = "compression_metrics";

pub struct Request {
    /// A file, or a folder of JSONL.
    pub input: PathBuf,
    pub output: Option<PathBuf>,
    pub config: Option<PathBuf>,
    pub target_max_tokens: Option<NonZero<usize>>,
    pub tokenizer: Option<String>,
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub key_env: Option<String>,
    pub concurrency: Option<NonZero<usize>>,
    pub no_summary: bool,
    /// Above 0, and at most 100.
    pub sample_percent: Option<f64>,
    pub seed: u64,
    pub threads: Option<NonZero<usize>>,
    pub dry_run: bool,
    pub strict: bool,
    pub delivery: Delivery,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub output: String,
    pub dry_run: bool,
    pub target_max_tokens: usize,
    pub rows: usize,
    pub compressed: usize,
    pub under_target: usize,
    /// Kept whole, and flagged.
    pub over_limit: usize,
    /// Those over the limit that would fit with a summary, for which no model was asked.
    pub need_summary: usize,
    /// Rows that are not ShareGPT, or that the template refuses. They are kept as they are.
    pub failed: usize,
    /// Lines that are not rows.
    pub skipped: usize,
    /// The first of the failed and the skipped.
    pub places: Vec<Skipped>,
    /// Rows that had a secret.
    pub redacted: usize,
    pub summariser_failed: bool,
    /// What the metrics file holds.
    pub metrics: Value,
    pub metrics_file: Option<String>,
    #[serde(flatten)]
    pub delivered: Delivered,
}

struct Job<'a> {
    app: &'a App,
    request: &'a Request,
    settings: &'a Settings,
    plan: &'a Plan,
    pipeline: Pipeline<'a>,
    /// How many rows each input has, if they were counted.
    lengths: Option<Vec<usize>>,
    tally: RefCell<Tally<'a>>,
    started: Zoned,
}

impl Request {
    fn reads_twice(&self) -> bool {
        self.strict || self.sample_percent.is_some()
    }

    /// As in Hermes, a sample has at least one row.
    fn sample_of(&self, rows: usize) -> usize {
        self.sample_percent
            .map_or(rows, |percent| ((rows as f64 * percent / 100.0) as usize).max(1).min(rows))
    }
}

impl App {
    pub fn compress(&self, request: &Request) -> Result<Report> {
        let (started, settings) = (Zoned::now(), &Settings::of(request)?);
        let plan = &Plan::of(request, settings)?;
        let mut machine = self.offline_settings(&Overrides::default())?;
        machine.threads = request.threads.or(machine.threads);
        let lengths = request.reads_twice().then(|| self.survey(plan, request.strict)).transpose()?;
        let tokenizer = settings.tokenizer.name.as_ref().unwrap_or(&machine.model);
        let (chat, redactor) = (self.tokenizer(tokenizer)?, self.redactor()?);
        let summariser = if request.dry_run {
            None
        } else {
            self.vet_delivery(&request.delivery)?;
            Summariser::open(self, settings, &machine, request.seed)?
        };

        let target = settings.compression.target_max_tokens;
        let model = settings.summarization.model.as_ref().filter(|_| summariser.is_some());
        let by = model.map_or("no summariser".into(), |model| format!("summaries by {model}"));
        self.tell(Event::Notice(&format!("Fitting rows to {target} tokens of {tokenizer}, with {by}.")));
        let pipeline = Pipeline {
            compressor: &Compressor::new(&chat, settings.budget(), &redactor),
            summariser: summariser.as_ref(),
            threads: machine.threads.unwrap_or_else(machine::cores).get(),
            interrupt: &self.interrupt,
        };
        let tally = RefCell::new(Tally::new(self));
        let mut report =
            Job { app: self, request, settings, plan, pipeline, lengths, tally, started }.run()?;
        report.summariser_failed = summariser.as_ref().is_some_and(Summariser::has_failed);
        if report.summariser_failed {
            self.warn("the summariser does not answer. Every row is written, and nothing is pushed; mend the cause, and compress the output");
        } else if !request.dry_run {
            let facts = [("Compressed to", format!("{target} tokens")), ("Tokenizer", shareable(tokenizer))];
            let summaries = model.map(|model| ("Summaries by", shareable(model)));
            let left = ("Rows still over that, which are flagged", report.over_limit.to_string());
            let facts = &Vec::from_iter(facts.into_iter().chain(summaries).chain([left]));
            let Plan { output, outputs: files, file_format, .. } = plan;
            let dataset = Dataset {
                output,
                files,
                format: Format::ShareGpt,
                file_format: *file_format,
                rows: report.rows,
                facts,
            };
            report.delivered = self.present(&dataset, &request.delivery)?;
        }
        Ok(report)
    }

    /// Counts the rows of each input. If `strict`, a broken one is refused before any summary is paid for.
    fn survey(&self, plan: &Plan, strict: bool) -> Result<Vec<usize>> {
        let (mut tally, mut lengths) = (Tally::new(self), Vec::new());
        for input in &plan.inputs {
            let mut done = 0;
            for row in Rows::open(input, &COLUMNS).map_err(unreadable)? {
                if self.interrupt.is_raised() {
                    return Err(AppError::Failed("stopped; nothing was written".into()));
                }
                let row = row.map_err(unreadable)?;
                done += usize::from(row.is_ok());
                self.tell(Event::Counting { label: "Checking", done, total: None });
                if strict {
                    let checked = row.and_then(|it| {
                        compress::check(&it.fields).map_err(|flaw| BadRow { place: it.place, flaw })
                    });
                    checked.unwrap_or_else(|bad| tally.skip(bad));
                }
            }
            lengths.push(done);
        }
        tally.vet(strict).map(|()| lengths)
    }
}

impl Job<'_> {
    fn run(self) -> Result<Report> {
        let Plan { output, outputs, is_folder, .. } = self.plan;
        let metrics_file =
            Some(&self.plan.metrics).filter(|_| self.settings.metrics.enabled && !self.request.dry_run);
        let write_metrics = |path: &Path| files::write_text(path, &format!("{:#}\n", self.metrics()));
        if self.request.dry_run {
            (0..outputs.len()).try_for_each(|index| self.convert(index, io::sink()))?;
        } else if *is_folder {
            files::publish(output, |draft| {
                let drafted = |path: &PathBuf| draft.join(path.file_name().unwrap_or_default());
                for (index, path) in outputs.iter().enumerate() {
                    files::write_whole(&drafted(path), |file| self.convert(index, file))?;
                }
                metrics_file.iter().try_for_each(|path| write_metrics(&drafted(path)))
            })?;
        } else {
            fs::create_dir_all(files::parent(output)).map_err(AppError::io(output))?;
            files::publish_file(output, |draft| {
                let file = fs::File::create(draft).map_err(AppError::io(output))?;
                file.set_permissions(PermissionsExt::from_mode(0o600)).map_err(AppError::io(output))?;
                self.convert(0, file)
            })?;
            metrics_file.iter().try_for_each(|path| write_metrics(path))?;
        }
        let (metrics, tally) = (self.metrics(), self.tally.into_inner());
        Ok(Report {
            output: output.display().to_string(),
            dry_run: self.request.dry_run,
            target_max_tokens: self.settings.compression.target_max_tokens.get(),
            rows: tally.totals.rows,
            compressed: tally.totals.compressed,
            under_target: tally.totals.under_target,
            over_limit: tally.totals.over_limit,
            need_summary: tally.need_summary,
            failed: tally.totals.failed(),
            skipped: tally.skipped,
            places: tally.places,
            redacted: tally.redacted,
            metrics,
            metrics_file: metrics_file.map(|path| path.display().to_string()),
            summariser_failed: false,
            delivered: Delivered::default(),
        })
    }

    /// One input, by its place in the plan.
    fn convert(&self, index: usize, file: impl Write + Send) -> Result<()> {
        let (Self { request, plan, tally, .. }, path) = (self, &self.plan.outputs[index]);
        let mut is_sampled = self.sampler(index);
        let rows =
            Rows::open(&plan.inputs[index], &COLUMNS).map_err(unreadable)?.filter_map(|row| match row {
                Ok(Ok(row)) => is_sampled().then_some(Ok(row)),
                Ok(Err(bad)) => {
                    tally.borrow_mut().skip(bad);
                    None
                }
                Err(error) => Some(Err(unreadable(error))),
            });
        let total =
            self.lengths.as_ref().map(|lengths| lengths.iter().map(|&it| request.sample_of(it)).sum());
        let mut writer = Writer::new(file, plan.file_format, Format::ShareGpt).map_err(AppError::io(path))?;
        let mut has_metrics = false;
        self.pipeline.run(rows, |place, mut done| {
            let done_so_far = tally.borrow_mut().add(place, &done);
            self.app.redactor()?.move_past(done_so_far);
            self.app.tell(Event::Counting { label: "Compressing", done: done_so_far, total });
            // As in Hermes, a row that fitted gains no metrics. A table has the column anyway, and a loader
            // must meet it early in a long file, or in the first of several.
            let is_late = |offset| {
                plan.inputs.len() > 1 || offset + compress::weight(&done.row) as u64 >= SNIFFED_BYTES / 2
            };
            let shows_column = writer.offset().is_none_or(|offset| !has_metrics && is_late(offset));
            let metrics = &done.metrics;
            let was_flagged = done.row.get(METRICS).is_some_and(|old| old["still_over_limit"] == true);
            let is_flagged = was_flagged || !metrics.error.is_empty();
            if is_flagged || shows_column || metrics.was_compressed && self.settings.metrics.per_trajectory {
                done.row.insert(METRICS.into(), json!(metrics));
                has_metrics = true;
            }
            writer.write(done.row.into()).map_err(AppError::io(path))
        })?;
        writer.finish().map_err(AppError::io(path))?;
        if index + 1 == plan.inputs.len() { tally.borrow().vet(request.strict) } else { Ok(()) }
    }

    /// Says of each row in turn whether it is taken. Knuth's selection sampling gives the exact number.
    fn sampler(&self, index: usize) -> impl FnMut() -> bool {
        let mut rng = Rng::at(&[self.request.seed, index as u64]);
        let mut left =
            self.lengths.as_ref().map(|lengths| (self.request.sample_of(lengths[index]), lengths[index]));
        move || {
            let Some((wanted, rows)) = &mut left else { return true };
            let is_taken = rng.unit() * (*rows as f64) < *wanted as f64;
            (*wanted, *rows) = (*wanted - usize::from(is_taken), rows.saturating_sub(1));
            is_taken
        }
    }

    fn metrics(&self) -> Value {
        let (mut sections, now) = (self.tally.borrow().totals.sections(), Zoned::now());
        let seconds = now.duration_since(&self.started).as_millis() as f64 / 1000.0;
        let [start_time, end_time] = [&self.started, &now].map(|time| format!("{:.6}", time.datetime()));
        sections["processing"] =
            json!({ "start_time": start_time, "end_time": end_time, "duration_seconds": seconds });
        sections
    }
}
