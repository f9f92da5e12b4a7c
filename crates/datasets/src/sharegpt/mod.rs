//! ShareGPT. It is written in Hermes's dialect, where thinking, calls and results are tagged text,
//! and read in that dialect or a plain one.
//!
//! What is written reads back the same, but for the space around a reply and its thinking, and
//! between the tokens of a result that is JSON: the dialect has its own spacing for those.

mod escape;
mod read;
mod write;

pub(crate) use escape::{escape, escape_json};
pub use read::read;
pub(crate) use read::role;
pub use write::write;

/// Calls have no ids in the dialect, so a column of this name lists them, in order.
pub(crate) const CALL_IDS: &str = "tool_call_ids";
/// For a turn that cannot be read.
pub(crate) const TURN_CURE: &str =
    r#"write it as {"from": "human", "value": "..."}, from system, human, gpt or tool"#;

/// How our generated system prompt begins. It ends with an example call, as Hermes's does.
const PREAMBLE: &str = "You can call functions to help the user. Their signatures are listed between <tools> and \
    </tools> tags. Call one or more when they help, and otherwise answer in plain words. Do not guess the value \
    of an argument. Each result comes back between <tool_response> and </tool_response> tags.";
const HERMES_PREAMBLE: &str = "You are a function calling AI model.";

pub(crate) const RESULT: [&str; 2] = ["<tool_response>", "</tool_response>"];
