use serde_json::Value;

/// The error says what is wrong, in words for the model.
pub type Read<T> = Result<T, String>;

/// A place in a reply. White space between the parts of a call means nothing.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn sees(&self, marker: &str) -> bool {
        self.rest.trim_start().starts_with(marker)
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.trim_start().is_empty()
    }

    /// Passes `marker`, if that comes next.
    pub fn eat(&mut self, marker: &str) -> bool {
        self.rest.trim_start().strip_prefix(marker).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, marker: &str) -> Read<()> {
        if self.eat(marker) { Ok(()) } else { Err(format!("`{marker}` is missing")) }
    }

    /// A reply may end without closing its last call.
    pub fn close(&mut self, marker: &str) -> Read<()> {
        if self.is_at_end() { Ok(()) } else { self.expect(marker) }
    }

    pub fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        let taken;
        (taken, self.rest) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
        taken
    }

    pub fn name(&mut self) -> Read<&'a str> {
        let name = self.take_while(|c| c.is_alphanumeric() || "_-.:/".contains(c));
        if name.is_empty() { Err("the tool's name is missing".into()) } else { Ok(name) }
    }

    /// JSON says where it ends, so a marker in one of its strings is only text. That holds too for
    /// JSON that the end of the reply cuts off.
    pub fn json(&mut self) -> Read<Value> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        match values.next() {
            Some(Ok(value)) => {
                self.rest = &self.rest[values.byte_offset()..];
                Ok(value)
            }
            Some(Err(error)) if !error.is_eof() => Err(format!("its JSON is not valid: {error}")),
            _ => {
                self.rest = "";
                Err("its JSON is not finished".into())
            }
        }
    }

    pub fn object(&mut self) -> Read<Value> {
        if self.sees("{") { self.json() } else { Err("a JSON object is missing".into()) }
    }
}
