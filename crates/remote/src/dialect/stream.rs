//! A streamed reply, put together as it arrives.

use clotho_core::Finish;
use serde_json::Value;

use super::sse::{Decoder, Event};
use super::{Choice, Dialect, chat, error_in, json, messages, responses, shortened};

pub struct Assembler {
    dialect: Dialect,
    decoder: Decoder,
    fold: Box<dyn Fold + Send>,
    stage: Stage,
    error: Option<String>,
    stray: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Open,
    /// Each of so many choices has its finish reason, which a client may take for the end. Usage,
    /// or another choice, may still follow.
    Finished(usize),
    /// The terminal event has come, or an error. Nothing after it counts.
    Ended,
}

/// Builds, from one dialect's events, the reply that it would have sent in one piece.
pub(super) trait Fold {
    fn take(&mut self, event: &Value) -> Stage;
    fn reply(&self) -> Value;
}

impl Assembler {
    pub fn new(dialect: Dialect) -> Self {
        let fold: Box<dyn Fold + Send> = match dialect {
            Dialect::Chat | Dialect::Completions => Box::<chat::Chunks>::default(),
            Dialect::Messages => Box::<messages::Events>::default(),
            Dialect::Responses => Box::<responses::Events>::default(),
        };
        Self {
            dialect,
            decoder: Decoder::default(),
            fold,
            stage: Stage::Open,
            error: None,
            stray: Vec::new(),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.decoder.push(bytes).into_iter().for_each(|event| self.take(event));
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// How many of the latest bytes belong to an event that has not ended.
    pub fn unfinished(&self) -> usize {
        self.decoder.unfinished()
    }

    /// The record of a stream that the server has ended, or `None` if it did so too early.
    pub fn finish(&mut self) -> Option<Vec<Choice>> {
        let last = self.decoder.flush();
        // Half an event is a sign of the early end, and no fault of its own.
        if json::value(&last.data).is_some() || matches!(last.data.trim_ascii(), b"" | b"[DONE]") {
            self.take(last);
        }
        if let Some(error) = &self.error {
            return Some(vec![self.cut(Finish::Error, Some(error.clone()))]);
        }
        let choices = self.dialect.choices(&self.fold.reply());
        match self.stage {
            Stage::Open if choices.is_empty() && json::value(&self.stray).is_some() => {
                Some(self.dialect.read_reply(200, &self.stray))
            }
            Stage::Open => None,
            _ if choices.is_empty() => Some(vec![Choice::failed("the stream held no reply".into())]),
            _ => Some(choices),
        }
    }

    /// The record of a stream that was cut short, with what had arrived.
    pub fn cut(&self, finish: Finish, cause: Option<String>) -> Choice {
        Choice::first(self.dialect.choices(&self.fold.reply())).ended(finish, cause)
    }

    fn take(&mut self, Event { name, data, stray }: Event) {
        self.stray.extend(stray);
        let data = data.trim_ascii();
        if self.stage == Stage::Ended || data.is_empty() || name == "ping" {
            return;
        }
        if data == b"[DONE]" {
            // Gateways add it to the other dialects too, where it proves nothing.
            if matches!(self.dialect, Dialect::Chat | Dialect::Completions) {
                self.stage = Stage::Ended;
            }
            return;
        }
        let raw = || String::from_utf8_lossy(data).into_owned();
        let Some(event) = json::value(data) else {
            return self.fail(format!("an event could not be understood: {}", raw()));
        };
        self.stage = self.fold.take(&event);
        let named = || (name == "error").then(|| json::text(&event["message"]).unwrap_or_else(raw));
        let error = error_in(&event).or_else(|| error_in(&event["response"])).or_else(named);
        error.into_iter().for_each(|error| self.fail(error));
    }

    fn fail(&mut self, cause: String) {
        (self.stage, self.error) = (Stage::Ended, Some(shortened(cause)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ending(finish_reason: Option<&str>) -> Option<Finish> {
        let chunk =
            json!({ "choices": [{ "delta": { "content": "half" }, "finish_reason": finish_reason }] });
        let mut assembler = Assembler::new(Dialect::Chat);
        assembler.push(format!("data: {chunk}\n\ndata: [DONE]\n\n").as_bytes());
        let Choice { message, outcome } = assembler.finish().unwrap().remove(0);
        assert_eq!(message.content, "half");
        outcome.finish_reason
    }

    #[test]
    fn the_last_event_does_not_make_a_reply_a_success() {
        assert_eq!(ending(None), None);
        assert_eq!(ending(Some("network_error")), Some(Finish::Error));
    }
}
