//! JSON objects one after another, however they are laid out: one a line, pretty-printed, or in
//! an array. One object may also be a whole table, as pandas writes it.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use crate::cursor::{BYTE_ORDER_MARK, Cursor, is_fence};
use crate::encoding::decode;
use crate::row::{Cell, Record, check_crowding};
use crate::{Flaw, Problem};

pub(crate) struct Json {
    cursor: Cursor,
    /// The line on which the array that we are in was opened.
    array: Option<u64>,
    /// The last line on which an object ended or an array began.
    busy_line: u64,
    /// The rows of a table that are still to be given.
    held: std::vec::IntoIter<Record>,
}

/// Whether a file that starts with `head` holds JSON. One `named` as JSON may open with a title or
/// a broken row.
pub(crate) fn recognises(head: &[u8], named: bool) -> bool {
    let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
    let lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let mut lines = lines.filter(|line| !line.is_empty() && !is_comment(line));
    let opens_rows = |line: &[u8]| line.starts_with(b"{") || line == b"[" || opens_array(line);
    if named {
        lines.any(|line| line.starts_with(b"[") || opens_rows(line))
    } else {
        lines.next().is_some_and(opens_rows)
    }
}

impl Json {
    pub fn new(cursor: Cursor) -> Self {
        Self { cursor, array: None, busy_line: 0, held: Default::default() }
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, Problem> {
        if let Some(row) = self.held.next() {
            return Ok(Some(row));
        }
        while let Some(byte) = self.cursor.skip_while(|byte| byte.is_ascii_whitespace() || byte == b',')? {
            let line = self.cursor.line();
            match byte {
                b'{' => {
                    let records =
                        self.object(line)?.unwrap_or_else(|flaw| vec![Record { line, cells: Err(flaw) }]);
                    self.held = records.into_iter();
                    return Ok(self.held.next());
                }
                b'[' if self.array.is_none() && self.is_at_array()? => {
                    (self.array, self.busy_line) = (Some(line), line);
                    self.cursor.advance(1);
                }
                b']' => {
                    self.array = None;
                    self.cursor.advance(1);
                }
                _ if is_comment(self.cursor.peek_line()?) => self.cursor.skip_line()?,
                _ => {
                    let cure = r#"write each row as {"column": value, ...}"#;
                    let flaw = self.skip_broken(Flaw::new("the row is not a JSON object", cure), 0)?;
                    return Ok(Some(Record { line, cells: Err(flaw) }));
                }
            }
        }
        let unclosed = || {
            Flaw::new(
                "the array is never closed, so rows may be missing",
                "get the whole file, or end it with ]",
            )
        };
        Ok(self.array.take().map(|line| Record { line, cells: Err(unclosed()) }))
    }

    fn is_at_array(&mut self) -> Result<bool, Problem> {
        Ok(opens_array(self.cursor.ahead(|window| !window[1..].trim_ascii_start().is_empty())?))
    }

    fn object(&mut self, line: u64) -> Result<Result<Vec<Record>, Flaw>, Problem> {
        loop {
            // This pass only finds the object's end, and does not mind the encoding.
            let mut values = Deserializer::from_slice(self.cursor.window()).into_iter::<IgnoredAny>();
            let (outcome, length) = (values.next(), values.byte_offset());
            let Some(Err(error)) = outcome else {
                let records = decode(&self.cursor.window()[..length]).and_then(|text| records(&text, line));
                self.cursor.advance(length);
                self.busy_line = self.cursor.line();
                return Ok(records);
            };
            // A number that the window cuts short, as in `1.`, is an error of syntax, not of EOF.
            let is_at_edge =
                error.is_eof() || self.cursor.window().last().is_some_and(|&byte| b"-+.eE".contains(&byte));
            if !(is_at_edge && self.cursor.widen()?) {
                return self.skip_broken(invalid(&error), error.line()).map(Err);
            }
        }
    }

    /// Moves to where the next row seems to start, and hands `flaw` back.
    fn skip_broken(&mut self, flaw: Flaw, lines_read: usize) -> Result<Flaw, Problem> {
        let (line, indent) = (self.cursor.line(), self.cursor.column());
        if self.array.is_some() && self.busy_line == line {
            return Err(Problem::Damaged { line, flaw });
        }
        let is_pretty = matches!(self.cursor.peek_line()?.trim_ascii(), b"{" | b"[");
        self.cursor.abandon_line(lines_read, &flaw)?;
        while is_pretty && let Some(byte) = self.cursor.skip_while(|byte| byte.is_ascii_whitespace())? {
            let column = self.cursor.column();
            if (byte == b'{' && column <= indent) || (byte == b']' && column < indent) {
                break;
            }
            self.cursor.skip_line()?;
        }
        Ok(flaw)
    }
}

fn is_comment(line: &[u8]) -> bool {
    line.starts_with(b"#") || line.starts_with(b"//") || is_fence(line)
}

fn opens_array(text: &[u8]) -> bool {
    text.strip_prefix(b"[")
        .is_some_and(|rest| matches!(rest.trim_ascii_start(), [b'{' | b']' | b'/' | b'#', ..]))
}

fn invalid(error: &serde_json::Error) -> Flaw {
    // The parser's position is relative to the row, and would contradict the file's line.
    let message = error.to_string();
    let reason = message.split(" at line ").next().unwrap_or_default();
    if error.is_eof() || reason.starts_with("control character") {
        Flaw::new(
            "the row is cut short, or has a raw line break or tab in a string",
            r"complete it, and write those as \n and \t",
        )
    } else if reason.starts_with("recursion limit") {
        Flaw::new("the row is nested 128 levels deep or more", "flatten it")
    } else {
        Flaw::new(
            format!("the row is not valid JSON ({reason})"),
            "check for single quotes, a spare or missing comma, or an open bracket",
        )
    }
}

/// At least one. The rows of a table share their lines, so they are numbered instead.
fn records(object: &str, line: u64) -> Result<Vec<Record>, Flaw> {
    check_crowding(object.as_bytes())?;
    let fields = fields(object)?;
    match transposed(&fields) {
        None => Ok(vec![Record { line, cells: cells(fields) }]),
        Some(rows) if rows.is_empty() => Err(Flaw::new("every column is empty", "fill them in")),
        Some(rows) => Ok((1..).zip(rows).map(|(line, row)| Record { line, cells: cells(row) }).collect()),
    }
}

/// Unlike a map, keeps a repeated key and the spelling of a number.
type Fields<'a> = Vec<(String, &'a RawValue)>;

fn fields(object: &str) -> Result<Fields<'_>, Flaw> {
    Deserializer::from_str(object).deserialize_map(InOrder).map_err(|error| invalid(&error))
}

fn cells(fields: Fields) -> Result<Vec<Cell>, Flaw> {
    let cell = |(name, raw): (String, &RawValue)| {
        let value: Value = serde_json::from_str(raw.get()).map_err(|error| invalid(&error))?;
        let spelling = (value.is_number() || value.is_boolean()).then(|| raw.get().to_owned());
        Ok(Cell { name, value, spelling })
    };
    fields.into_iter().map(cell).collect()
}

/// The rows of `{"column": {"0": value, "1": value}, ...}`, if that is what `columns` is. Only numbers
/// are taken for an index, as the cells of one row may be objects with the same names in them.
fn transposed<'a>(columns: &Fields<'a>) -> Option<Vec<Fields<'a>>> {
    let (mut index, mut rows) = (None, Vec::new());
    for (name, column) in columns {
        let column = Some(column.get()).filter(|text| text.starts_with('{'))?;
        let (keys, values): (Vec<_>, Vec<_>) = fields(column).ok()?.into_iter().unzip();
        let keys: Vec<i64> = keys.iter().map(|key| key.parse().ok()).collect::<Option<_>>()?;
        if *index.get_or_insert_with(|| keys.clone()) != keys {
            return None;
        }
        rows.resize_with(keys.len(), Vec::new);
        rows.iter_mut().zip(values).for_each(|(row, value)| row.push((name.clone(), value)));
    }
    index.map(|_| rows)
}

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Fields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields<'de>, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
