//! How many tokens a conversation is in a model's own template.
//!
//! A row is counted several times as it shrinks, and rows share their system turn. A tokenizer cuts at
//! control tokens before anything else, so the text is counted a turn at a time, and each count is kept.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

use clotho_chat::{Chat, ChatError, Conversation};
use clotho_core::{Message, Role};

use super::turns::Turn;

const MOST_KEPT: usize = 1 << 14;

pub(super) struct Counter<'a> {
    chat: &'a Chat,
    /// The token that ends a turn, if cutting before it changes no count.
    seam: Option<String>,
    /// What the tokenizer puts before any text.
    start_tokens: usize,
    hasher: RandomState,
    kept: Mutex<HashMap<u64, usize>>,
}

impl<'a> Counter<'a> {
    pub fn new(chat: &'a Chat) -> Self {
        let tokens = |text: &str| chat.encode_raw(text).ok();
        let start = tokens("").unwrap_or_default();
        let talk = [Message::new(Role::User, "Hello"), Message::new(Role::Assistant, "Hello")];
        let rendered = chat.template().render(&Conversation { messages: &talk, ..Conversation::default() });
        let is_seam = |seam: &String| {
            let apart = tokens("one \n").zip(tokens(&format!("{seam}\n two")));
            let apart = apart.map(|(before, after)| [&before, &after[start.len()..]].concat());
            rendered.as_ref().is_ok_and(|it| it.contains(seam))
                && apart == tokens(&format!("one \n{seam}\n two"))
        };
        let stops = chat.stop_tokens().iter().filter_map(|&token| chat.decode(&[token]).ok());
        let seam = stops.filter(|it| !it.is_empty()).find(is_seam);
        Self { chat, seam, start_tokens: start.len(), hasher: RandomState::new(), kept: Mutex::default() }
    }

    pub fn count(&self, turns: &[Turn]) -> Result<usize, ChatError> {
        let text = self.render(turns)?;
        let seams = self.seam.iter().flat_map(|seam| text.match_indices(seam)).map(|(at, _)| at);
        let (mut total, mut start) = (0, 0);
        for end in seams.filter(|&at| at > 0).chain([text.len()]) {
            total += self.tokens(&text[start..end])? - if start > 0 { self.start_tokens } else { 0 };
            start = end;
        }
        Ok(total)
    }

    /// Results have their tags already, and templates show tagged results as the user's.
    fn render(&self, turns: &[Turn]) -> Result<String, ChatError> {
        let render = |messages: &[Message]| {
            self.chat.template().render(&Conversation { messages, ..Conversation::default() })
        };
        let speaker = |turn: &Turn| if turn.role == Role::Tool { Role::User } else { turn.role };
        let messages = Vec::from_iter(turns.iter().map(|turn| Message::new(speaker(turn), &*turn.text)));
        render(&messages).or_else(|_| {
            // Some know no system turn, and insist that the other two alternate.
            let runs = messages.chunk_by(|a, b| (a.role == Role::Assistant) == (b.role == Role::Assistant));
            render(&Vec::from_iter(runs.map(|run| {
                let role = if run[0].role == Role::Assistant { Role::Assistant } else { Role::User };
                Message::new(role, Vec::from_iter(run.iter().map(|it| it.content.as_str())).join("\n\n"))
            })))
        })
    }

    fn tokens(&self, text: &str) -> Result<usize, ChatError> {
        // A cut may add a token, to a count that is far over any budget.
        if text.len() > Chat::LONGEST_TEXT {
            let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
            return Ok(self.tokens(first)? + self.tokens(second)? - self.start_tokens);
        }
        let key = self.hasher.hash_one(text);
        if let Some(&count) = self.kept().get(&key) {
            return Ok(count);
        }
        let count = self.chat.encode_raw(text)?.len();
        let mut kept = self.kept();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(key, count);
        Ok(count)
    }

    fn kept(&self) -> MutexGuard<'_, HashMap<u64, usize>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
