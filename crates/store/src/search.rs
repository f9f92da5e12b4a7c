//! Full-text search. Writers only note what is new, and the index catches up afterwards.
//!
//! A growing trajectory adds a document each time, and never rewrites one. The high bits of a
//! document's id are its trajectory's, so a hit needs no join.

use std::collections::BTreeMap;

use clotho_core::{Message, TrajectoryId};
use rusqlite::Connection;
use serde_json::Value;

use crate::sql::{Json, Sql};
use crate::texts::{self, TextId};
use crate::{Result, Store};

const DOCUMENT_BITS: u32 = 24;
/// Turns and bytes in one transaction, which other writers must wait for.
const BATCH: (u32, usize) = (1000, 1 << 20);
/// Shorter words match whole. They begin so many others that the search would be slow and useless.
const SHORTEST_PREFIX: usize = 4;

impl Store {
    /// Indexes one batch. Returns whether there was anything to do.
    pub fn index_some(&mut self) -> Result<bool> {
        let pending = self.0.value::<bool>("SELECT 1 FROM unindexed LIMIT 1", [])?.is_some();
        if pending {
            self.write(index)?;
        }
        Ok(pending)
    }
}

pub(crate) fn defer(db: &Connection, id: TrajectoryId, texts: &[TextId], title: Option<&str>) -> Result<()> {
    db.run("INSERT INTO unindexed VALUES (NULL, ?, ?, ?)", (id.0, Json(texts), title)).map(drop)
}

fn index(db: &Connection) -> Result<()> {
    let pending: Vec<(_, _, Json<Vec<_>>, Option<String>)> =
        db.rows("SELECT * FROM unindexed ORDER BY id LIMIT ?", [BATCH.0])?;
    let (mut documents, mut bytes, mut done) = (BTreeMap::<i64, String>::new(), 0, 0);
    for (id, trajectory, Json(ids), title) in pending {
        let words = documents.entry(trajectory).or_default();
        let before = words.len();
        spell(words, &title.unwrap_or_default());
        texts::messages(db, &ids)?.iter().for_each(|message| spell_message(words, message));
        (bytes, done) = (bytes + words.len() - before, id);
        if bytes > BATCH.1 {
            break;
        }
    }
    // Any statement that needs a savepoint makes FTS5 write out what it has gathered, so those go first.
    let count = "UPDATE trajectories SET documents = documents + 1 WHERE id = ? RETURNING documents";
    let numbers = documents.keys().map(|id| db.the(count, [id])).collect::<Result<Vec<(i64,)>>>()?;
    db.run("DELETE FROM unindexed WHERE id <= ?", [done])?;
    for ((trajectory, words), (number,)) in documents.iter().zip(numbers) {
        db.run(
            "INSERT INTO search (rowid, words) VALUES (?, ?)",
            (trajectory << DOCUMENT_BITS | number, words),
        )?;
    }
    Ok(())
}

/// For a trajectory that turns have been moved into or out of.
pub(crate) fn start_over(db: &Connection, id: TrajectoryId) -> Result<()> {
    remove(db, id)?;
    db.run("DELETE FROM unindexed WHERE trajectory = ?", [id.0])?;
    db.run(
        "INSERT INTO unindexed
         SELECT NULL, trajectory, json_insert(input, '$[#]', reply), NULL FROM turns WHERE trajectory = ?1
         UNION ALL SELECT NULL, id, tail, title FROM trajectories WHERE id = ?1",
        [id.0],
    )
    .map(drop)
}

pub(crate) fn remove(db: &Connection, id: TrajectoryId) -> Result<()> {
    let range = (id.0 << DOCUMENT_BITS, (id.0 + 1) << DOCUMENT_BITS);
    db.run("DELETE FROM search WHERE rowid >= ? AND rowid < ?", range).map(drop)
}

/// Each word or quoted phrase of what the user typed, in FTS5's syntax, where it can only be text.
pub(crate) fn terms(query: &str) -> impl Iterator<Item = String> {
    let parts = query.split(['"', '“', '”']).enumerate().flat_map(|(index, part)| match index % 2 {
        0 => Vec::from_iter(part.split_whitespace().map(|word| (word, false))),
        _ => vec![(part, true)],
    });
    let parts = Vec::from_iter(parts.filter(|(text, _)| !text.trim().is_empty()));
    // Punctuation is not indexed. Beside words it is ignored, and alone it finds nothing.
    let has_word = |text: &str| text.contains(char::is_alphanumeric);
    let only_marks = !parts.iter().any(|(text, _)| has_word(text));
    parts.into_iter().filter(move |(text, _)| only_marks || has_word(text)).map(|(text, quoted)| {
        let mut phrase = String::new();
        spell(&mut phrase, text);
        let last_word = text.chars().rev().take_while(|letter| letter.is_alphanumeric()).count();
        format!("\"{phrase}\"{}", if !quoted && last_word >= SHORTEST_PREFIX { "*" } else { "" })
    })
}

/// The ids of the trajectories that have this term, in order.
pub(crate) fn find(db: &Connection, term: &str) -> Result<Vec<i64>> {
    db.column("SELECT rowid >> ? FROM search WHERE search MATCH ? ORDER BY rowid", (DOCUMENT_BITS, term))
}

fn spell_message(words: &mut String, message: &Message) {
    spell(words, message.reasoning.as_deref().unwrap_or_default());
    // In JSON text, `\nword` would be indexed as `nword`.
    match serde_json::from_str(&message.content) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => spell_json(words, &json),
        _ => spell(words, &message.content),
    }
    for call in &message.tool_calls {
        spell(words, &call.name);
        spell_json(words, &call.arguments);
    }
}

fn spell_json(words: &mut String, json: &Value) {
    match json {
        Value::String(text) => spell(words, text),
        Value::Array(items) => items.iter().for_each(|item| spell_json(words, item)),
        Value::Object(fields) => fields.iter().for_each(|(key, value)| {
            spell(words, key);
            spell_json(words, value);
        }),
        plain => spell(words, &plain.to_string()),
    }
}

/// In scripts that put no spaces between words, each character becomes a word, and a search for
/// several of them a phrase.
fn spell(words: &mut String, text: &str) {
    for letter in text.chars() {
        match letter {
            '\0' => words.push(' '),
            '\u{e00}'..='\u{eff}'
            | '\u{2e80}'..='\u{9fff}'
            | '\u{ac00}'..='\u{d7af}'
            | '\u{f900}'..='\u{faff}'
            | '\u{ff66}'..='\u{ff9f}'
            | '\u{1f000}'..='\u{3ffff}' => words.extend([' ', letter, ' ']),
            _ => words.push(letter),
        }
    }
    words.push('\n');
}
