//! One row of Hermes's table of messages, and how to know a copy of it.

use clotho_core::{Entry, Outcome, Role, ToolCall, openai};
use serde_json::Value;

use super::{text, unix_time};
use crate::row::{number, unfold};

const SUMMARY: [&str; 2] = ["[CONTEXT COMPACTION", "[CONTEXT SUMMARY]:"];
const SUMMARY_END: &str = "--- END OF CONTEXT SUMMARY";
/// Around a message's own text, when a summary is put after it.
const OWN_TEXT: [&str; 2] = ["[PRIOR CONTEXT", "[END OF PRIOR CONTEXT"];
/// What compression adds in the user's name.
const SCAFFOLDING: [&str; 2] = [
    "[Your active task list was preserved across context compression]",
    "Continue from the compressed conversation context above.",
];

pub(super) struct Stored {
    /// As the model was sent it, less any summary.
    pub entry: Entry,
    /// As the user saw it, which is without what Hermes recalled from its memory.
    pub shown: String,
    pub has_summary: bool,
    pub is_rewound: bool,
    /// Set aside by compression in place.
    pub is_compacted: bool,
}

impl Stored {
    /// `None` for a row that is no part of the conversation.
    pub fn read(mut row: Value) -> Result<Option<Self>, String> {
        if !row.is_object() {
            return Err("a message is not a JSON object".into());
        } else if row["role"] == "session_meta" {
            return Ok(None);
        }
        row["content"] = decoded(row["content"].take());
        row["tool_calls"] = unfold(row["tool_calls"].take());
        if text(&row["tool_calls"]).is_some() {
            return Err("a message's `tool_calls` are not valid JSON".into());
        }
        let mut message = openai::read_message(&row)?;
        let own = without_summary(&message.content).filter(|_| message.role != Role::Tool);
        let has_summary = own.is_some();
        let mut shown = own.unwrap_or(&message.content);
        let scaffolding = SCAFFOLDING.iter().find_map(|mark| shown.split_once(mark));
        if let (Role::User, Some((before, _))) = (message.role, scaffolding) {
            shown = before.trim_end();
            if shown.is_empty() && !has_summary {
                return Ok(None);
            }
        }
        let shown = shown.to_owned();
        let sent =
            text(&row["api_content"]).filter(|_| message.role == Role::User && shown == message.content);
        message.content = sent.unwrap_or_else(|| shown.clone());

        let mut entry = Entry { at: number(&row["timestamp"]).and_then(unix_time), ..message.into() };
        entry.outcome = Outcome::ended(row["finish_reason"].as_str());
        let is_compacted = number(&row["compacted"]) == Some(1.0);
        let is_rewound = number(&row["active"]) == Some(0.0) && !is_compacted;
        Ok(Some(Self { entry, shown, has_summary, is_rewound, is_compacted }))
    }

    pub fn role(&self) -> Role {
        self.entry.message.role
    }

    /// Compression does not copy faithfully. It shortens results and arguments, and drops pictures
    /// and the calls that got no result.
    pub fn is_copy_of(&self, original: &Self) -> bool {
        let (copy, message) = (&self.entry.message, &original.entry.message);
        let says_the_same = || {
            prose(&self.shown).eq(prose(&original.shown))
                || prose(&copy.content).eq(prose(&message.content))
                || copy.content == "(tool call removed)"
        };
        let was_made = |call: &ToolCall| {
            let is_shortened = || call.arguments.to_string().contains("...[truncated]");
            let mut made = message.tool_calls.iter().filter(|it| it.id == call.id && it.name == call.name);
            made.any(|made| made.arguments == call.arguments || is_shortened())
        };
        copy.role == message.role
            && copy.tool_call_id == message.tool_call_id
            && (copy.tool_call_id.is_some() || says_the_same() && copy.tool_calls.iter().all(was_made))
    }
}

/// Content that is not text is stored as a NUL, `json:` and its JSON.
fn decoded(content: Value) -> Value {
    let json = content.as_str().and_then(|text| serde_json::from_str(text.strip_prefix("\0json:")?).ok());
    match json.unwrap_or(content) {
        mut envelope if envelope["_multimodal"] == true => envelope["content"].take(),
        content => content,
    }
}

/// The message's own text, if it holds a summary. That is nothing, unless the two were merged, which
/// can happen again to the result.
fn without_summary(content: &str) -> Option<&str> {
    fn after_line(text: &str) -> &str {
        text.split_once('\n').map_or("", |(_, rest)| rest.trim())
    }
    let layers = std::iter::successors(Some(content.trim()), |text| {
        if text.starts_with(OWN_TEXT[0]) {
            return text.rsplit_once(OWN_TEXT[1]).map(|(own, _)| after_line(own));
        }
        let is_summary = SUMMARY.iter().any(|mark| text.starts_with(mark));
        is_summary.then(|| text.split_once(SUMMARY_END).map_or("", |(_, end)| after_line(end)))
    });
    layers.skip(1).last()
}

/// The lines that are neither blank nor a note in place of a picture.
fn prose(text: &str) -> impl Iterator<Item = &str> {
    let is_picture =
        |line: &str| ["[image", "[screenshot", "[Attached image"].iter().any(|it| line.starts_with(it));
    text.lines().map(str::trim).filter(move |line| !line.is_empty() && !is_picture(line))
}
