//! `run report`: what a run did, for a reader who was not there. `forms` writes it out.

pub mod chart;
mod forms;

use std::path::{Path, PathBuf};

use clotho_train::Score;
use serde::Serialize;
use serde_json::{Value, json};

use self::chart::{Chart, charts};
use crate::files::write_text;
use crate::runs::{Record, RunDetail};
use crate::settings::BackendKind;
use crate::{App, AppError, Result, Status};

#[derive(Debug, Serialize)]
pub struct Reported {
    pub run_id: String,
    /// The report, and then any pictures that it refers to.
    pub files: Vec<PathBuf>,
}

struct Report {
    title: String,
    /// Each with its heading.
    sections: Vec<(&'static str, Vec<Block>)>,
}

enum Block {
    Text(String),
    /// The first row is the header.
    Table(Vec<Vec<String>>),
    Curves(Vec<Chart>),
}

impl App {
    /// The file's ending chooses the form. By default it is `ID.html`.
    pub fn report_run(&self, run_id: Option<&str>, output: Option<&Path>) -> Result<Reported> {
        let detail = self.run(run_id)?;
        let record = self.record(Some(&detail.run.run_id))?;
        let path = output.map_or_else(|| format!("{}.html", record.run_id).into(), Path::to_owned);
        let config = self.redacted_json(&json!(detail.config));
        let mut report = Report::of(&detail, &record, &config)?;
        report.texts().for_each(|text| *text = self.redacted(text));
        let files = match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
            Some("html" | "htm") => vec![(path, forms::html(&report))],
            Some("md" | "markdown") => forms::markdown(&report, &path),
            Some("tex") => vec![(path, forms::latex(&report))],
            _ => return Err(AppError::Input("--output must end in .html, .md or .tex".into())),
        };
        for (path, text) in &files {
            write_text(path, text)?;
        }
        Ok(Reported { run_id: record.run_id, files: files.into_iter().map(|(path, _)| path).collect() })
    }
}

impl Report {
    fn of(RunDetail { run, metrics, .. }: &RunDetail, record: &Record, config: &Value) -> Result<Self> {
        let summary = format!(
            "{} of {} on {}. Status: {}, at step {} of {}.{}",
            run.method.to_uppercase(),
            run.model,
            run.env,
            run.status,
            run.step,
            run.planned_steps,
            run.error.as_ref().map(|error| format!(" Error: {error}")).unwrap_or_default()
        );
        let settings = config.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let settings =
            settings.map(|(key, it)| [key.clone(), it.as_str().map_or(it.to_string(), str::to_owned)]);
        let curves = match charts(metrics, run.step)? {
            none if none.is_empty() => Block::Text("The run has taken no step.".into()),
            curves => Block::Curves(curves),
        };
        let sections = vec![
            ("Summary", vec![Block::Text(summary)]),
            ("Results", results(record)),
            ("Curves", vec![curves]),
            ("Data lineage", vec![table(["What", "Which"], lineage(record))]),
            (
                "Reproducibility checklist",
                vec![table(["Question", "Answer", "Detail"], checklist(record, run.train_s))],
            ),
            ("Configuration", vec![table(["Setting", "Value"], settings)]),
        ];
        Ok(Self { title: format!("Run {}", run.run_id), sections })
    }

    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        self.sections.iter_mut().flat_map(|(_, blocks)| blocks).flat_map(|block| match block {
            Block::Text(text) => vec![text],
            Block::Table(rows) => rows.iter_mut().flatten().collect(),
            Block::Curves(_) => Vec::new(),
        })
    }
}

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Block {
    Block::Table([header.map(str::to_owned)].into_iter().chain(rows).map(Vec::from).collect())
}

fn results(Record { before, after, .. }: &Record) -> Vec<Block> {
    let row = |(when, score): (&str, &Option<Score>)| {
        let Score { n, reward, success, low, high, truncated, unscored, .. } = score.as_ref()?;
        let [success, low, high] = [success, low, high].map(|share| share * 100.0);
        let (success, interval) = (format!("{success:.1}%"), format!("{low:.1} to {high:.1}"));
        Some([
            when.into(),
            success,
            interval,
            format!("{reward:.3}"),
            n.to_string(),
            truncated.to_string(),
            unscored.to_string(),
        ])
    };
    let rows = Vec::from_iter([("Before", before), ("After", after)].into_iter().filter_map(row));
    if rows.is_empty() {
        return vec![Block::Text("The run has no held-out scores.".into())];
    }
    let header = ["Model", "Success", "95% interval", "Mean reward", "Items", "Cut off", "Unscored"];
    let change = before.as_ref().zip(after.as_ref()).map(|(before, after)| {
        let [change, low, high] = after.gain_over(before).map(|share| share * 100.0);
        let verdict = if low > 0.0 || high < 0.0 { "" } else { ", so it may be chance" };
        format!("Success changed by {change:+.1} points (95%: {low:+.1} to {high:+.1}){verdict}. ")
    });
    let method = "The intervals are Wilson's, and for a change Newcombe's. They cover the choice of items, and not of the seed.";
    vec![table(header, rows), Block::Text(change.unwrap_or_default() + method)]
}

fn lineage(record: &Record) -> Vec<[String; 2]> {
    let Record { lineage, settings, data, .. } = record;
    let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let list = |ids: &[String]| (!ids.is_empty()).then(|| ids.join(", "));
    let teachers =
        Vec::from_iter(lineage.reward_models.iter().map(|it| format!("{} (run {})", it.name, it.run_id)));
    let facts = [
        ("Base model", Some(record.base_model.clone())),
        ("Its revision", record.base_revision.clone()),
        ("Started from the adapter", path(&record.parent)),
        ("Environment or data", Some(record.env.clone())),
        ("Training items", path(&settings.data)),
        ("Held-out items", path(&settings.eval_data)),
        ("Fingerprint of the items", Some(record.fingerprint.clone()).filter(|it| !it.is_empty())),
        ("Examples", data.map(|it| format!("{} trained on, {} held out", it.examples, it.held_out))),
        ("Rows skipped", Some(record.skipped.to_string())),
        ("Ratings up to", record.as_of.map(|time| time.to_string())),
        ("Trajectories", list(&lineage.trajectories)),
        ("Trajectories behind its parent", list(&lineage.inherited)),
        ("Reward models", list(&teachers)),
        ("Adapter", (record.status == Status::Completed).then(|| record.adapter.clone())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).collect()
}

fn checklist(record: &Record, seconds: f64) -> Vec<[String; 3]> {
    let Record { settings, machine, feed, .. } = record;
    let is_here = settings.backend == BackendKind::Local;
    let build = machine.as_ref().map(|it| format!("Clotho {}, {} kernels", it.version, it.kernels));
    let place = machine
        .as_ref()
        .filter(|_| is_here)
        .map(|it| format!("on {} threads, in {} MB", it.threads, record.peak_mb));
    let repeats = match (is_here, feed) {
        (true, None) => "With this build and kernel path, if the rewards are deterministic",
        (true, Some(_)) => "Groups came from other processes, in an order that varies",
        (false, _) => "A Tinker server did the arithmetic",
    };
    let items = [
        (
            "Is the base model pinned?",
            record.base_revision.is_some(),
            record.base_revision.clone().unwrap_or("It is a folder; publish it".into()),
        ),
        (
            "Are the items identified?",
            !record.fingerprint.is_empty() && feed.is_none(),
            "By their fingerprint, if Clotho read them".into(),
        ),
        (
            "Are the scores on held-out items?",
            record.after.is_some(),
            "Training rows with a held-out prompt are left out, if Clotho read them".into(),
        ),
        ("Are all settings given?", true, "Under Configuration".into()),
        ("Is the software named?", build.is_some(), build.unwrap_or_default()),
        (
            "Is the compute stated?",
            machine.is_some(),
            format!("{seconds:.0} s of training {}", place.unwrap_or("on a server".into())),
        ),
        ("Does the seed repeat the run?", is_here && feed.is_none(), repeats.into()),
        (
            "Were several seeds tried?",
            false,
            format!("This is seed {} alone; repeat it with --seed", settings.seed),
        ),
    ];
    items
        .map(|(question, holds, detail)| [question.into(), if holds { "Yes" } else { "No" }.into(), detail])
        .into()
}
