//! From the tokens of one choice to what its client is told.

use std::collections::VecDeque;
use std::ops::Range;

use clotho_chat::{Chat, ChatError, Detokenizer, Prompt};
use clotho_core::{Finish, SampledToken, StopReason, ToolCall, Tools, TurnId, Usage};
use clotho_engine::Drawn;

use super::text::{Form, Text};
use super::{Input, Order};

/// An order gives pieces, and then one of the others.
#[derive(Debug)]
pub enum Update {
    Piece { choice: usize, piece: Piece },
    Done(Usage),
    Failed(String),
}

/// What a reply has grown by.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Piece {
    pub reasoning: String,
    pub content: String,
    /// These come whole, in the last piece.
    pub calls: Vec<ToolCall>,
    /// Empty unless log-probs were asked for.
    pub tokens: Vec<TokenOdds>,
    /// Empty unless the reply is one of tokens. It has the token that ends it too.
    pub sampled: Vec<SampledToken>,
    pub finish: Option<Finish>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TokenOdds {
    pub drawn: Token,
    /// The likeliest at its place, in order.
    pub top: Vec<Token>,
    /// The characters that were written before it.
    pub offset: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    /// Perhaps only part of a character.
    pub bytes: Vec<u8>,
    pub logprob: f32,
}

impl Piece {
    pub fn append(&mut self, next: Self) {
        self.reasoning += &next.reasoning;
        self.content += &next.content;
        self.calls.extend(next.calls);
        self.tokens.extend(next.tokens);
        self.sampled.extend(next.sampled);
        self.finish = next.finish;
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

pub(super) struct Reply {
    detokenizer: Detokenizer,
    text: Text,
    characters: usize,
    /// With the place of each in the text. They wait for it, or they would give a stop sequence away.
    odds: Option<VecDeque<(Range<usize>, TokenOdds)>>,
    is_of_tokens: bool,
}

impl Reply {
    pub fn new(chat: &Chat, order: &Order, prompt: &Prompt) -> Self {
        let form = match &order.input {
            Input::Dialogue(dialogue) => Form::Turn {
                most_calls: dialogue.most_calls(),
                format: chat.call_format(),
                tools: Tools::new(&dialogue.tools),
            },
            Input::Raw(_) => Form::Raw,
        };
        let continues = matches!(form, Form::Raw) || !prompt.opening.is_empty();
        Self {
            detokenizer: Detokenizer::after(chat, if continues { &prompt.tokens } else { &[] }),
            text: Text::new(form, &prompt.opening, &order.stop),
            characters: 0,
            odds: order.logprobs.map(|_| VecDeque::new()),
            is_of_tokens: order.returns_ids,
        }
    }

    /// For a client that wants ids. The text is followed only to find `stop` in it.
    pub fn of_tokens(chat: &Chat, prompt: &Prompt, stop: &[String]) -> Self {
        let (detokenizer, text) = (Detokenizer::after(chat, &prompt.tokens), Text::new(Form::Raw, "", stop));
        Self { detokenizer, text, characters: 0, odds: None, is_of_tokens: true }
    }

    pub fn push(&mut self, chat: &Chat, drawn: &Drawn) -> Result<Piece, ChatError> {
        // The token that ends a turn is no part of its text.
        if drawn.stop != Some(StopReason::Stop) {
            let (start, text) = (self.text.len(), self.detokenizer.push(chat, drawn.token.id)?);
            self.text.push(&text);
            if let Some(odds) = &mut self.odds {
                let spell =
                    |&SampledToken { id, logprob }| chat.bytes(id).map(|bytes| Token { bytes, logprob });
                let top = drawn.top.iter().map(spell).collect::<Result<_, _>>()?;
                let token = TokenOdds { drawn: spell(&drawn.token)?, top, offset: self.characters };
                odds.push_back((start..start + text.len(), token));
            }
            self.characters += text.chars().count();
        }
        if drawn.stop.is_some() {
            self.text.push(&self.detokenizer.held(chat)?);
        }
        let mut piece = self.text.take(drawn.stop);
        piece.sampled.extend(self.is_of_tokens.then_some(drawn.token));
        piece.calls.iter_mut().for_each(|call| call.id = format!("call_{:016x}", TurnId::fresh().0));
        if let Some(odds) = &mut self.odds {
            let (settled, ended) = (self.text.settled(), piece.finish.is_some());
            let shown =
                |(span, _): &&(Range<usize>, _)| span.start < settled && (ended || span.end <= settled);
            piece.tokens = odds.drain(..odds.iter().take_while(shown).count()).map(|(_, it)| it).collect();
        }
        Ok(piece)
    }
}
