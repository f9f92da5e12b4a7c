//! How a reply came about, and how it ended.

use serde::{Deserialize, Serialize};

/// Whatever is known of it: an imported file may say none of this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The local adapter that wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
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
    /// The file that it came from gave it `weight: 0`: it is context, and not to be learnt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
}

impl Outcome {
    /// From a provider's own word for the ending, which is all the cause that it gives for a failure.
    pub fn ended(word: Option<&str>) -> Self {
        let word = word.map(str::trim).filter(|word| !word.is_empty());
        let finish_reason = word.map(Finish::named);
        let failure = word.filter(|_| finish_reason == Some(Finish::Error));
        let error = failure.map(|word| format!("the server ended the reply with `{word}`"));
        Self { finish_reason, error, ..Self::default() }
    }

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
        match name.trim().to_ascii_lowercase().replace('-', "_").as_str() {
            "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "complete" | "completed" => {
                Self::Stop
            }
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::ToolCalls,
            "length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_length"
            | "model_context_window_exceeded" => Self::Length,
            "content_filter"
            | "content_filtered"
            | "refusal"
            | "sensitive"
            | "guardrail_intervened"
            | "error_toxic" => Self::ContentFilter,
            "error" | "failed" | "timeout" | "network_error" | "insufficient_system_resource" => Self::Error,
            "cancelled" | "abort" | "interrupted" => Self::Cancelled,
            // Gemini's, which gateways pass on.
            "safety" | "recitation" | "language" | "blocklist" | "prohibited_content" | "spii" => {
                Self::ContentFilter
            }
            "unexpected_tool_call" | "too_many_tool_calls" | "missing_thought_signature" => Self::Error,
            word if word.starts_with("malformed_") => Self::Error,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_keeps_the_providers_word_for_it() {
        for word in ["insufficient_system_resource", "network_error", "MALFORMED_FUNCTION_CALL", "ERROR"] {
            let outcome = Outcome::ended(Some(word));
            assert!(outcome.failed() && outcome.error.unwrap().contains(word), "{word}");
        }
    }

    #[test]
    fn no_other_ending_is_a_failure() {
        let endings = [
            (Some("sensitive"), Some(Finish::ContentFilter)),
            (Some("RECITATION"), Some(Finish::ContentFilter)),
            (Some("model_length"), Some(Finish::Length)),
            (Some("pause_turn"), Some(Finish::Other("pause_turn".into()))),
            (Some(""), None),
            (None, None),
        ];
        for (word, finish_reason) in endings {
            assert_eq!(Outcome::ended(word), Outcome { finish_reason, ..Outcome::default() });
        }
    }
}
