//! What a row's columns say it is: a conversation, a prompt and its completion, or a preference.

use clotho_core::{Entry, Finish, Message, Role, Tools, Transcript, Verdict};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use super::messages::{self, Cell};
use crate::column::listed;
use crate::row::unfold;
use crate::{Column, Flaw, hermes, sharegpt, tools};

pub(super) const COLUMNS: [Column; 19] = [
    Column::optional("messages", &["conversations", "conversation", "chat", "dialog", "dialogue"]),
    Column::optional("system", &["system_prompt", "system_message"]),
    Column::optional("history", &[]),
    Column::optional("instruction", &[]),
    Column::optional("prompt", &["prompts", "question", "questions", "query", "problem"])
        .or(&["user", "human"])
        .unless(&["instruction", "input", "inputs", "messages", "conversations"]),
    Column::optional("input", &["inputs"]),
    Column::optional("context", &[]),
    Column::optional(
        "completion",
        &["completions", "response", "answer", "output", "reply", "assistant", "target", "solution"],
    )
    .or(&["responses", "answers"]),
    Column::optional(
        "chosen",
        &["preferred", "accepted", "chosen_response", "response_chosen", "preferred_output"],
    ),
    Column::optional(
        "rejected",
        &["dispreferred", "rejected_response", "response_rejected", "non_preferred_output"],
    ),
    Column::optional("label", &["verdict", "good", "is_good", "desirable", "thumbs", "kto_tag"]),
    Column::optional("rating", &[]),
    Column::optional("tools", &["functions"]),
    Column::optional("model", &[]),
    Column::optional("title", &[]),
    Column::optional("tags", &[]),
    Column::optional("timestamp", &["created_at"]),
    Column::optional("completed", &[]),
    Column::optional("faults", &[]),
];

const GOOD: [&str; 11] =
    ["good", "true", "yes", "y", "t", "up", "thumbs up", "positive", "desirable", "correct", "👍"];
const BAD: [&str; 11] =
    ["bad", "false", "no", "n", "f", "down", "thumbs down", "negative", "undesirable", "incorrect", "👎"];

type Fields = Map<String, Value>;

pub(super) fn transcript(mut row: Fields) -> Result<Transcript, Flaw> {
    let names = Vec::from_iter(row.keys().cloned());
    let mut transcript = match take(&mut row, "messages") {
        Some(cell) => conversation(cell, &row)?,
        None => {
            Transcript { source: "completion".into(), entries: prompt(&mut row)?, ..Transcript::default() }
        }
    };
    let is_answered = transcript.entries.last().is_some_and(is_reply);
    match (take(&mut row, "chosen"), take(&mut row, "rejected"), take(&mut row, "completion")) {
        (Some(chosen), Some(rejected), _) => prefer(&mut transcript, chosen, rejected, &row)?,
        (Some(_), None, None) if !is_answered => return Err(Flaw::empty("rejected reply")),
        (None, Some(_), None) if !is_answered => return Err(Flaw::empty("chosen reply")),
        _ if transcript.entries.is_empty() => return Err(unrecognised(&names)),
        (.., Some(completion)) if !is_answered => {
            transcript.entries = continued(&transcript.entries, Cell::read(completion)?);
        }
        _ if transcript.source == "completion" && !is_answered => {
            return Err(Flaw::new("the completion is missing or empty", "fill in a `completion` column"));
        }
        _ => {}
    }
    transcript.verdict = verdict(&row)?;
    if transcript.verdict.is_some() && !transcript.entries.iter().any(is_reply) {
        return Err(Flaw::new("the row has a label and no reply", "add the reply, or remove the label"));
    }
    if let Some(tools) = take(&mut row, "tools") {
        transcript.tools = Tools::new(&tools::schemas(tools)?).or(transcript.tools);
    }
    annotate(&mut transcript, &row);
    blame(&mut transcript, &row);
    Ok(transcript)
}

fn conversation(cell: Value, row: &Fields) -> Result<Transcript, Flaw> {
    let turns = messages::list(cell)?;
    if turns.is_empty() {
        return Err(Flaw::empty("conversation"));
    } else if !turns.iter().any(|turn| turn.get("from").is_some()) {
        let entries = messages::entries(turns)?;
        return Ok(Transcript { source: "openai".into(), entries, ..Transcript::default() });
    }
    let ids = row.get(sharegpt::CALL_IDS).cloned().map(unfold).unwrap_or_default();
    let ids = Vec::from_iter(ids.as_array().into_iter().flatten().filter_map(Value::as_str));
    let (entries, tools) = sharegpt::read(&turns, &ids)?;
    Ok(Transcript { source: "sharegpt".into(), tools, entries, ..Transcript::default() })
}

/// Alpaca's `history` comes first. The prompt may be spread over several columns.
fn prompt(row: &mut Fields) -> Result<Vec<Entry>, Flaw> {
    let mut entries = take(row, "history").map_or(Ok(Vec::new()), messages::history)?;
    let mut input = take(row, "input");
    // OpenAI's preference files keep a whole request there.
    if let Some(Value::Object(request)) = &mut input
        && let Some(messages) = request.remove("messages")
    {
        row.extend(request.remove_entry("tools"));
        input = Some(messages);
    }
    let mut cells = [take(row, "instruction"), take(row, "prompt"), input, take(row, "context")];
    // A prompt may be a template that is already filled in from the other columns.
    if let [Some(Value::String(instruction)), Some(Value::String(prompt)), ..] = &cells
        && prompt.contains(instruction)
    {
        cells[0] = None;
    }
    let cells = cells.into_iter().flatten().map(Cell::read).collect::<Result<_, _>>()?;
    entries.extend(messages::joined(cells)?);
    Ok(entries)
}

/// A completion that has a user's message before any reply is the whole conversation over again.
fn continued(prompt: &[Entry], completion: Cell) -> Vec<Entry> {
    let completion = completion.said_by(Role::Assistant);
    let mut opening = completion.iter().take_while(|entry| !is_reply(entry));
    let is_whole = opening.any(|entry| entry.message.role == Role::User);
    prompt.iter().filter(|_| !is_whole).cloned().chain(completion).collect()
}

fn prefer(transcript: &mut Transcript, chosen: Value, rejected: Value, rest: &Fields) -> Result<(), Flaw> {
    let mut prompt = std::mem::take(&mut transcript.entries);
    let (mut chosen, mut rejected) = (Cell::read(chosen)?, Cell::read(rejected)?);
    // Any other text in the row could be a prompt under a name that we do not know.
    if prompt.is_empty() && !rest.values().any(Value::is_string) {
        prompt.extend(messages::shared_opening(&mut chosen, &mut rejected));
    }
    let (chosen, rejected) = (continued(&prompt, chosen), continued(&prompt, rejected));
    match chosen.iter().zip(&rejected).position(|(a, b)| a.message != b.message) {
        None => return Err(Flaw::new("chosen and rejected are the same", "change one, or remove the row")),
        Some(at) if at > 0 && is_reply(&chosen[at]) && is_reply(&rejected[at]) => {}
        Some(_) => {
            let cure = "add a `prompt` column, or begin both with the same messages";
            return Err(Flaw::new("chosen and rejected are not replies to one prompt", cure));
        }
    }
    transcript.source = "preference".into();
    (transcript.entries, transcript.rejected) = (chosen, Some(rejected));
    Ok(())
}

/// A number is read only as a `label`: in a `rating`, 1 may be the lowest of five.
fn verdict(row: &Fields) -> Result<Option<Verdict>, Flaw> {
    let filled = |name| Some((name, row.get(name).filter(|value| !is_blank(value))?));
    let Some((column, value)) = filled("label").or_else(|| filled("rating")) else { return Ok(None) };
    let spelt = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let word = spelt.trim().to_lowercase().replace('_', " ");
    let number = word.replace(',', ".").parse::<f64>().ok().filter(|_| column == "label");
    if GOOD.contains(&word.as_str()) || number == Some(1.0) {
        Ok(Some(Verdict::Good))
    } else if BAD.contains(&word.as_str()) || matches!(number, Some(0.0 | -1.0)) {
        Ok(Some(Verdict::Bad))
    } else {
        Err(Flaw::new(
            format!("the {column} `{spelt:.40}` is neither good nor bad"),
            "write good or bad, or 1 or 0 in a `label` column; rename the column to have it ignored",
        ))
    }
}

fn annotate(transcript: &mut Transcript, row: &Fields) {
    let batch = row.get("metadata").cloned().map(unfold).unwrap_or_default();
    let text = |name| row.get(name).or(batch.get(name))?.as_str().filter(|text| !text.trim().is_empty());
    let (at, model) = (text("timestamp").and_then(time), text("model"));
    for line in std::iter::once(&mut transcript.entries).chain(&mut transcript.rejected) {
        if let (Some(system), Some(first)) = (text("system"), line.first())
            && first.message.role != Role::System
        {
            line.insert(0, Message::new(Role::System, system).into());
        }
        for entry in line {
            entry.at = at;
            entry.outcome.model = model.filter(|_| is_reply(entry)).map(str::to_owned);
        }
    }
    transcript.title = text("title").map(str::to_owned);
    let tags = row.get("tags").cloned().map(unfold).unwrap_or_default();
    let items = tags.as_array().into_iter().flatten().filter_map(Value::as_str);
    let tags = items.chain(tags.as_str().into_iter().flat_map(|text| text.split(','))).map(str::trim);
    transcript.tags = tags.filter(|tag| !tag.is_empty()).map(str::to_owned).collect();
}

/// Our own rows list their `faults`, of which only the endings do not show in the messages. Hermes's
/// say only that a run was not `completed`. Neither says where, so the last reply takes the blame.
fn blame(transcript: &mut Transcript, row: &Fields) {
    let text = |name| row.get(name).and_then(Value::as_str).unwrap_or_default().trim().to_lowercase();
    let (faults, completed) = (text("faults"), text("completed"));
    let finish = if faults.is_empty() && (BAD.contains(&completed.as_str()) || completed.parse() == Ok(0.0)) {
        // A conversation that the store already has keeps its own endings, and gains only this.
        transcript.tags.push("incomplete".into());
        Some(Finish::Error)
    } else {
        faults.split(',').find_map(|fault| match fault.trim() {
            "error" => Some(Finish::Error),
            "cancelled" => Some(Finish::Cancelled),
            "truncated" => Some(Finish::Length),
            "filtered" => Some(Finish::ContentFilter),
            _ => None,
        })
    };
    if let (Some(finish), Some(last)) = (finish, transcript.entries.iter_mut().rfind(|entry| is_reply(entry)))
        && !last.outcome.failed()
    {
        last.outcome.error =
            (finish == Finish::Error).then(|| "its file says that it was not completed".into());
        last.outcome.finish_reason = Some(finish);
    }
}

/// ISO 8601, in local time if it names no zone, or Unix seconds.
fn time(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(local).or_else(|| hermes::unix_time(text.parse().ok()?))
}

fn take(row: &mut Fields, column: &str) -> Option<Value> {
    row.shift_remove(column).filter(|value| !is_blank(value))
}

fn is_blank(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.trim().is_empty())
}

fn is_reply(entry: &Entry) -> bool {
    entry.message.role == Role::Assistant
}

fn unrecognised(names: &[String]) -> Flaw {
    let names = Vec::from_iter(names.iter().map(String::as_str));
    Flaw::new(
        format!("the row has no messages and no prompt (found {})", listed(&names)),
        "give `messages`, `conversations`, `prompt` and `completion`, or `chosen` and `rejected`",
    )
}
