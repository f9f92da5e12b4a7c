//! A window that moves over a text file. It holds about one row, counts lines, and shows every
//! line ending as `\n`.

use std::io::Read;

use crate::{Flaw, Problem};

/// Far above the longest conversation that a model can read.
pub(crate) const MAX_ROW_BYTES: usize = 64 << 20;
const CHUNK_BYTES: usize = 64 << 10;
pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// An open quote or bracket sends a parser far ahead before it gives up and comes back. Allowing
/// only so many such trips keeps the time linear in the file's size.
const MAX_RUNAWAYS: u32 = 100;
const RUNAWAY_LINES: usize = 100;

pub(crate) struct Cursor {
    input: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    start: usize,
    line: u64,
    column: usize,
    after_return: bool,
    exhausted: bool,
    runaways: u32,
}

impl Cursor {
    pub fn new(input: Box<dyn Read + Send>) -> Result<Self, Problem> {
        let mut cursor = Self {
            input,
            buffer: Vec::new(),
            start: 0,
            line: 1,
            column: 0,
            after_return: false,
            exhausted: false,
            runaways: 0,
        };
        cursor.widen()?;
        Ok(cursor)
    }

    /// What has been read of the text ahead.
    pub fn window(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// Bytes since the start of the line.
    pub fn column(&self) -> usize {
        self.column
    }

    /// Doubles the window, so that parsing it again from its start stays cheap overall.
    /// Returns false if the file has no more.
    pub fn widen(&mut self) -> Result<bool, Problem> {
        let held = self.window().len();
        if self.exhausted {
            return Ok(false);
        } else if held > MAX_ROW_BYTES {
            return Err(Problem::TooLong(self.line));
        }
        let wanted = held.min(MAX_ROW_BYTES - held).max(CHUNK_BYTES);
        let mut chunk = Vec::with_capacity(wanted);
        self.exhausted = self.input.by_ref().take(wanted as u64).read_to_end(&mut chunk)? < wanted;
        self.buffer.drain(..self.start);
        self.start = 0;
        self.buffer.reserve_exact(chunk.len());
        for &byte in &chunk {
            match byte {
                b'\r' => self.buffer.push(b'\n'),
                b'\n' if self.after_return => {}
                _ => self.buffer.push(byte),
            }
            self.after_return = byte == b'\r';
        }
        Ok(!chunk.is_empty())
    }

    /// The window, widened until it satisfies `enough` or holds the rest of the file.
    pub fn ahead(&mut self, enough: impl Fn(&[u8]) -> bool) -> Result<&[u8], Problem> {
        while !enough(self.window()) && self.widen()? {}
        Ok(self.window())
    }

    pub fn advance(&mut self, bytes: usize) {
        let passed = &self.buffer[self.start..][..bytes];
        self.line += count_lines(passed) as u64;
        self.column = passed.iter().rev().position(|&byte| byte == b'\n').unwrap_or(self.column + bytes);
        self.start += bytes;
    }

    /// Moves past any bytes that satisfy `skip`, and returns the first other one. Byte-order marks
    /// are passed too: joining files leaves them in the middle. So is the end mark of DOS.
    pub fn skip_while(&mut self, skip: impl Fn(u8) -> bool) -> Result<Option<u8>, Problem> {
        loop {
            match self.ahead(|window| window.len() >= BYTE_ORDER_MARK.len())? {
                window if window.starts_with(BYTE_ORDER_MARK) => self.start += BYTE_ORDER_MARK.len(),
                &[byte, ..] if skip(byte) || byte == 0x1a => self.advance(1),
                window => return Ok(window.first().copied()),
            }
        }
    }

    /// The rest of this line, without its ending.
    pub fn peek_line(&mut self) -> Result<&[u8], Problem> {
        let window = self.ahead(|window| window.contains(&b'\n'))?;
        Ok(window.split(|&byte| byte == b'\n').next().unwrap_or_default())
    }

    pub fn skip_line(&mut self) -> Result<(), Problem> {
        let length = self.peek_line()?.len();
        self.advance(self.window().len().min(length + 1));
        Ok(())
    }

    /// Gives up on the first line of a row whose `flaw` showed only `lines` further on.
    pub fn abandon_line(&mut self, lines: usize, flaw: &Flaw) -> Result<(), Problem> {
        self.runaways += u32::from(lines > RUNAWAY_LINES);
        if self.runaways > MAX_RUNAWAYS {
            return Err(Problem::Damaged { line: self.line, flaw: flaw.clone() });
        }
        self.skip_line()
    }
}

/// Markdown's code fence, which comes along with rows pasted from a chat.
pub(crate) fn is_fence(line: &[u8]) -> bool {
    line.trim_ascii()
        .strip_prefix(b"```")
        .is_some_and(|language| language.iter().all(u8::is_ascii_alphabetic))
}

pub(crate) fn count_lines(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| byte == b'\n').count()
}
