//! Server-sent events, from bytes that may be split anywhere.

#[derive(Default)]
pub struct Decoder {
    line: Vec<u8>,
    /// The last byte was a CR, so an LF belongs with it.
    after_cr: bool,
    event: Event,
    /// Bytes since the last blank line.
    unfinished: usize,
}

#[derive(Default)]
pub struct Event {
    pub name: String,
    pub data: Vec<u8>,
    /// Lines that are no field of an event. A server that forgot to stream sends only these.
    pub stray: Vec<u8>,
}

impl Decoder {
    /// The events that these bytes complete.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Event> {
        let mut events = Vec::new();
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            if std::mem::replace(&mut self.after_cr, piece.ends_with(b"\r")) && piece == b"\n" {
                self.unfinished += usize::from(self.unfinished > 0);
                continue;
            }
            self.unfinished += piece.len();
            match piece {
                [line @ .., b'\r' | b'\n'] => {
                    self.line.extend(line);
                    events.extend(self.end_line());
                }
                _ => self.line.extend(piece),
            }
        }
        events
    }

    /// How many of the latest bytes belong to an event that has not ended.
    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// A last event that lacked its blank line.
    pub fn flush(&mut self) -> Event {
        self.end_line().unwrap_or_else(|| std::mem::take(&mut self.event))
    }

    fn end_line(&mut self) -> Option<Event> {
        if self.line.is_empty() {
            self.unfinished = 0;
            return Some(std::mem::take(&mut self.event));
        }
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        let mut parts = line.splitn(2, |byte| *byte == b':');
        let (field, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let Event { name, data, stray } = &mut self.event;
        match field {
            b"event" => *name = String::from_utf8_lossy(value).trim().to_owned(),
            b"data" => data.extend(value.iter().chain(b"\n")),
            // Some versions of llama.cpp make up this field.
            b"error" => (*name, *data) = ("error".into(), value.to_vec()),
            b"" | b"id" | b"retry" => {}
            _ => stray.extend(line.iter().chain(b"\n")),
        }
        self.line.clear();
        None
    }
}
