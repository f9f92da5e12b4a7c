//! How a reply came about, and how it ended.

use serde::{Deserialize, Serialize};

/// Whatever is known of it: an imported file may say none of this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<Finish>,
    /// What went wrong, when the finish reason is [`Finish::Error`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The provider's name for the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<u64>,
}

impl Outcome {
    /// Whether the reply never arrived whole. Such a turn is never a good one, whoever says so.
    pub fn failed(&self) -> bool {
        matches!(self.finish_reason, Some(Finish::Error | Finish::Cancelled))
    }
}

/// In OpenAI's words, whichever dialect was spoken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Stop,
    ToolCalls,
    Length,
    ContentFilter,
    /// The server refused, failed or hung up.
    Error,
    /// The client hung up.
    Cancelled,
    #[serde(untagged)]
    Other(String),
}

impl Finish {
    pub fn named(name: &str) -> Self {
        match name.trim().to_ascii_lowercase().as_str() {
            "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "completed" => Self::Stop,
            "tool_calls" | "tool_use" | "function_call" => Self::ToolCalls,
            "length" | "max_tokens" | "max_output_tokens" | "model_context_window_exceeded" => Self::Length,
            "content_filter" | "refusal" | "safety" => Self::ContentFilter,
            "error" | "failed" => Self::Error,
            "cancelled" | "abort" | "interrupted" => Self::Cancelled,
            _ => Self::Other(name.to_owned()),
        }
    }
}

/// Tokens, as the provider counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// With those that were cached.
    pub prompt_tokens: u64,
    /// With those of reasoning.
    pub completion_tokens: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_tokens: Option<u64>,
}
