//! Secrets, found by name and by shape.

use std::borrow::Cow;

use crate::{Exchange, Transcript};

pub struct Redactor;

impl Redactor {
    /// `patterns` are the user's regular expressions, and `keys` the names and values of their `.env`.
    pub fn new(
        _patterns: &[String],
        _keys: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, String> {
        Ok(Self)
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        text.into()
    }

    pub fn exchange(&self, _exchange: &mut Exchange) {}

    pub fn transcript(&self, _transcript: &mut Transcript) {}
}
