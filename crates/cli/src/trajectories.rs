//! `list`, `show`, `rate` and `forget`: the store, from the terminal.

use clap::Args;
use clotho_app::{Affected, App, AppError, Erased, Feedback, Filter, Listing};
use clotho_core::{Message, Rater, Rating, Role, Scope, Summary, Trajectory, Turn, Verdict};
use console::{style, truncate_str};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::filter::Filters;
use crate::report::{count, fields, printable, table};
use crate::{Output, output};

/// List trajectories, the latest first
#[derive(Args)]
#[command(after_help = "Example:\n  clotho list --rating unrated --search refund --since 7d")]
pub struct List {
    /// The most to show, or 0 for all [default: 20, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    filters: Filters,
}

/// Show a trajectory with its turns, branches and ratings
#[derive(Args)]
#[command(after_help = "Example:\n  clotho show 17")]
pub struct Show {
    /// A trajectory's id, a turn's, or the provider's completion id
    id: String,
}

/// Rate a whole trajectory or one turn
#[derive(Args)]
#[command(after_help = "Example:\n  clotho rate 17 bad --note \"wrong year\" --correction \"It was 1969.\"")]
pub struct Rate {
    /// A trajectory's id, a turn's, or the provider's completion id
    id: String,
    /// good or bad
    rating: Verdict,
    /// Why it is good or bad
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
    /// What the reply should have said; for a trajectory, its last reply
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    correction: Option<String>,
}

/// Erase trajectories for good, with their ratings
#[derive(Args)]
#[command(after_help = "Example:\n  clotho forget 17 18")]
pub struct Forget {
    /// A trajectory's id. A turn's id erases the whole trajectory that it is in
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

impl List {
    pub fn run(self, app: &App, as_json: bool) -> Result<Output, AppError> {
        let limit = self.limit.or((!as_json).then_some(20)).filter(|limit| *limit > 0);
        let filter = Filter::from(self.filters);
        let listing = app.archive()?.list(&filter, 0, limit.unwrap_or(usize::MAX))?;
        let text = match listing.total {
            0 if filter == Filter::default() => {
                "No trajectories yet. Record some with `clotho serve --upstream URL`, or bring them in with \
                 `clotho import PATH`.\n"
                    .into()
            }
            0 => "No trajectory matches. Try fewer filters.\n".into(),
            _ => list(&listing),
        };
        Ok(Output { json: json!(listing.trajectories), text, status: 0 })
    }
}

impl Show {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        Ok(output(&app.archive()?.show(&self.id)?, show))
    }
}

impl Rate {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let Self { id, rating, note, correction } = self;
        let feedback = Feedback { id, rating, note, correction, rater: Rater::Person("cli".into()) };
        Ok(output(&app.archive()?.rate(feedback)?, |rating| match rating.scope {
            Scope::Turn => {
                format!("Rated {} of trajectory {} {}.\n", rating.turn, rating.trajectory, rating.rating)
            }
            Scope::Trajectory => format!("Rated trajectory {} {}.\n", rating.trajectory, rating.rating),
        }))
    }
}

impl Forget {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        Ok(output(&app.forget(&self.ids)?, erased))
    }
}

fn erased(Erased { forgotten, adapters }: &Erased) -> String {
    let ids = Vec::from_iter(forgotten.iter().map(ToString::to_string)).join(", ");
    let erased = format!("Erased {ids}. Exports that were made earlier are as they were.\n");
    if adapters.is_empty() {
        return erased + "No adapter is known to have learned from what was erased.\n";
    }
    let line = |it: &Affected| {
        let how = if it.inherited { ", through an adapter that it came from" } else { "" };
        let live = if it.live { ". It is live; `clotho adapter rollback` steps back" } else { "" };
        format!("  {}{how}{live}\n", it.name)
    };
    format!(
        "{erased}These adapters learned from what was erased, and may repeat it:\n{}\
         To be rid of it, `clotho adapter remove` them and train again.\n",
        String::from_iter(adapters.iter().map(line))
    )
}

fn list(Listing { total, trajectories }: &Listing) -> String {
    let cell = |text: &str, width| {
        truncate_str(&printable(text).replace(['\n', '\t'], " "), width, "…").into_owned()
    };
    let row = |it: &Summary| {
        [
            it.id.to_string(),
            local(it.updated),
            it.rating.map(coloured).unwrap_or_default(),
            it.message_count.to_string(),
            cell(it.model.as_deref().unwrap_or_default(), 24),
            cell(&it.title, 60)
                + &faults(it).map(|it| format!(" {}", style(format!("({it})")).yellow())).unwrap_or_default(),
        ]
    };
    let rows = table(["id", "updated", "rating", "messages", "model", "title"], trajectories.iter().map(row));
    match total - trajectories.len() {
        0 => rows,
        more => format!("{rows}And {more} more; --limit 0 shows all.\n"),
    }
}

fn show(trajectory: &Trajectory) -> String {
    let Trajectory { summary, system, tools, turns, tail, branches, .. } = trajectory;
    let mut text = fields([
        ("trajectory", Some(format!("{}: {}", summary.id, printable(&summary.title)))),
        ("source", Some(printable(summary.origin.as_ref().unwrap_or(&summary.source)))),
        ("model", summary.model.as_deref().map(printable)),
        ("started", Some(local(summary.started))),
        ("tags", (!summary.tags.is_empty()).then(|| printable(&summary.tags.join(", ")))),
        ("tools", tools.as_ref().map(|tools| count(tools.schemas().len(), "tool"))),
        ("faults", faults(summary)),
        ("rating", summary.rating.map(coloured)),
    ]);
    text.extend(system.iter().map(|prompt| message(&Message::new(Role::System, prompt), "")));
    text.extend(turns.iter().map(|it| turn(trajectory, it, &it.input)));
    text.extend(tail.iter().map(|it| message(it, "")));
    for branch in branches {
        let start = branch.parent.map_or("from the start".into(), |parent| format!("after {parent}"));
        text += &format!("\n{}\n", style(format!("── a branch {start} ──")).dim());
        let is_retry = turns.iter().any(|it| it.parent == branch.parent && it.input == branch.input);
        text += &turn(trajectory, branch, if is_retry { &[] } else { &branch.input });
    }
    text
}

fn turn(trajectory: &Trajectory, turn: &Turn, input: &[Message]) -> String {
    let mut text = String::from_iter(input.iter().map(|it| message(it, "")));
    let adapter = turn.outcome.adapter.as_ref().map(|name| format!(", adapter {}", printable(name)));
    text += &message(
        &turn.reply,
        &style(format!(" {}{}", turn.id, adapter.unwrap_or_default())).dim().to_string(),
    );
    text.extend(
        turn.outcome.error.iter().map(|error| format!("{} {}\n", style("error:").red(), printable(error))),
    );
    text.extend(trajectory.ratings.iter().filter(|it| it.turn == turn.id).map(rating));
    let won = trajectory.preferences.iter().filter(|it| it.chosen == turn.id);
    text.extend(won.map(|it| format!("  chosen over {}\n", it.rejected)));
    text
}

fn message(message: &Message, label: &str) -> String {
    let mut text =
        format!("\n{}{label}\n", style(json!(message.role).as_str().unwrap_or_default()).bold().cyan());
    text.extend(
        message.reasoning.iter().map(|thought| format!("{}\n", style(printable(thought.trim())).dim())),
    );
    if !message.content.trim().is_empty() {
        text += &format!("{}\n", printable(message.content.trim_end()));
    }
    text.extend(
        message.tool_calls.iter().map(|call| printable(&format!("→ {} {}\n", call.name, call.arguments))),
    );
    text
}

fn rating(rating: &Rating) -> String {
    let reach = if rating.scope == Scope::Trajectory { " up to here" } else { "" };
    let kind = if rating.rater.is_person() { "a person" } else { "a judge" };
    let mut text = format!(
        "  rated {}{reach} by {kind} ({})\n",
        coloured(rating.rating),
        printable(rating.rater.name())
    );
    for (name, said) in [("note", &rating.note), ("correction", &rating.correction)] {
        text.extend(said.iter().map(|said| format!("  {name}: {}\n", printable(said))));
    }
    text
}

fn faults(summary: &Summary) -> Option<String> {
    let names = Vec::from_iter(summary.faults.iter().map(|fault| fault.to_string().replace('_', " ")));
    (!names.is_empty()).then(|| names.join(", "))
}

fn coloured(verdict: Verdict) -> String {
    if verdict == Verdict::Good { style(verdict).green() } else { style(verdict).red() }.to_string()
}

fn local(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}
