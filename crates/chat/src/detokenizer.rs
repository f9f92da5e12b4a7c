use clotho_core::TokenId;

use crate::{Chat, ChatError};

/// Decodes tokens as they come, into pieces that add up to [`Chat::decode`] of them all.
///
/// A token's text can depend on its neighbours, so each is decoded after the piece before it, and
/// none is given out while a later one could still change it.
#[derive(Clone, Default)]
pub struct Detokenizer {
    /// The tokens of the last piece, and then those that are held back.
    window: Vec<TokenId>,
    given: usize,
}

impl Detokenizer {
    /// For text that goes on from `prompt`, and so keeps the space that it starts with.
    pub fn after(chat: &Chat, prompt: &[TokenId]) -> Self {
        // A character is at most four tokens.
        let mut tails = (1..=prompt.len().min(4)).map(|len| &prompt[prompt.len() - len..]);
        let whole = tails.find(|tail| chat.decode(tail).is_ok_and(|text| !text.contains('\u{fffd}')));
        let window = whole.unwrap_or_default().to_vec();
        Self { given: window.len(), window }
    }

    /// The text that this token settles. It never ends in the middle of a character.
    pub fn push(&mut self, chat: &Chat, token: TokenId) -> Result<String, ChatError> {
        self.window.push(token);
        let piece = self.held(chat)?;
        // Lone bytes are decoded a run at a time, and one bad byte spoils its whole run.
        if piece.is_empty() || piece.ends_with('\u{fffd}') || chat.codec.lone_byte(token).is_some() {
            return Ok(String::new());
        }
        self.window.drain(..self.given);
        self.given = self.window.len();
        Ok(piece)
    }

    /// The text of the tokens that are held back, should no more come.
    pub fn held(&self, chat: &Chat) -> Result<String, ChatError> {
        let (before, text) = (chat.decode(&self.window[..self.given])?, chat.decode(&self.window)?);
        let same = before.chars().zip(text.chars()).take_while(|(a, b)| a == b).count();
        Ok(text.chars().skip(same).collect())
    }
}
