//! A parsed value takes some fifty times the room of `0,`, so a limit on bytes alone does not bound memory.

/// Each is at least a token, and no model reads as many.
pub const MOST_VALUES: usize = 4_000_000;

/// Whether JSON may hold too many values to parse. Those in its strings count, as they may be parsed in turn.
pub fn is_crowded(json: &[u8]) -> bool {
    json.len() > MOST_VALUES
        && json.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count() > MOST_VALUES
}
