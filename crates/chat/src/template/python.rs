//! Values as Python prints them, and the string methods that MiniJinja's own set lacks.

use minijinja::value::{ValueKind, from_args};
use minijinja::{Error, State, Value};

use crate::codec::BREAK;

pub fn str(value: &Value) -> String {
    match value.kind() {
        ValueKind::Number | ValueKind::Seq | ValueKind::Map => repr(value),
        _ => value.to_string(),
    }
}

/// The shortest digits that read back, with an exponent below 1e-4 and from 1e16.
fn float(number: f64) -> String {
    // Rust switches notation at the same points, but writes `1e-7` for Python's `1e-07`.
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

fn repr(value: &Value) -> String {
    let items = || value.try_iter().into_iter().flatten();
    let list = |items: Vec<String>| items.join(", ");
    match value.kind() {
        ValueKind::String => quoted(value.as_str().unwrap_or_default()),
        ValueKind::Number if !value.is_integer() => {
            f64::try_from(value.clone()).map(float).unwrap_or_default()
        }
        ValueKind::Seq if !value.is_tuple() => {
            format!("[{}]", list(items().map(|item| repr(&item)).collect()))
        }
        ValueKind::Map => {
            let entry = |key| format!("{}: {}", repr(&key), repr(&value.get_item(&key).unwrap_or_default()));
            format!("{{{}}}", list(items().map(entry).collect()))
        }
        _ => value.to_string(),
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut out = String::from(quote);
    for c in text.chars() {
        match c {
            '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ if c == quote => out.extend(['\\', c]),
            _ if is_printable(c) || c == BREAK => out.push(c),
            ..='\u{ff}' => out += &format!("\\x{:02x}", u32::from(c)),
            '\u{100}'..='\u{ffff}' => out += &format!("\\u{:04x}", u32::from(c)),
            _ => out += &format!("\\U{:08x}", u32::from(c)),
        }
    }
    out.push(quote);
    out
}

/// Rust takes its rule from Python, but shows it only through `escape_debug`, which also escapes
/// a combining mark that has nothing before it.
fn is_printable(c: char) -> bool {
    c.is_ascii_graphic() || format!("a{c}").escape_debug().count() == 2
}

pub fn call_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    Ok(match (value.as_str(), method) {
        (Some(text), "removeprefix") => {
            let (prefix,): (&str,) = from_args(args)?;
            text.strip_prefix(prefix).unwrap_or(text).into()
        }
        (Some(text), "removesuffix") => {
            let (suffix,): (&str,) = from_args(args)?;
            text.strip_suffix(suffix).unwrap_or(text).into()
        }
        (Some(text), "partition") => {
            let (separator,): (&str,) = from_args(args)?;
            let parts = text.split_once(separator).map_or([text, "", ""], |(a, b)| [a, separator, b]);
            parts.into_iter().collect()
        }
        (Some(text), "rsplit") => {
            let (separator, cuts): (&str, Option<i64>) = from_args(args)?;
            let most = cuts.and_then(|cuts| usize::try_from(cuts).ok()).map_or(usize::MAX, |cuts| cuts + 1);
            let parts: Vec<_> = text.rsplitn(most, separator).collect();
            parts.into_iter().rev().collect()
        }
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args)?,
    })
}
