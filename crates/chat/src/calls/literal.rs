//! Python's literals, as far as JSON can hold them. Templates print values with Python's `str`, and
//! models learn to.

use serde_json::Value;

use super::cursor::Cursor;

const DEEPEST: usize = 64;

pub fn read(text: &str) -> Option<Value> {
    let mut cursor = Cursor { rest: text };
    value(&mut cursor, DEEPEST).filter(|_| cursor.is_at_end())
}

fn value(cursor: &mut Cursor, depth: usize) -> Option<Value> {
    let depth = depth.checked_sub(1)?;
    let item = |cursor: &mut Cursor| value(cursor, depth);
    if cursor.eat("[") {
        items(cursor, "]", item).map(Value::Array)
    } else if cursor.eat("(") {
        let inside = cursor.rest;
        let mut items = items(cursor, ")", item)?;
        // It is the comma that makes a tuple.
        let has_comma = inside[..inside.len() - cursor.rest.len() - 1].trim_end().ends_with(',');
        if items.len() == 1 && !has_comma { items.pop() } else { Some(items.into()) }
    } else if cursor.eat("{") {
        let field = |cursor: &mut Cursor| {
            let key = item(cursor).filter(|_| cursor.eat(":"))?;
            Some((key.as_str().map_or_else(|| key.to_string(), str::to_owned), item(cursor)?))
        };
        items(cursor, "}", field).map(Value::from_iter)
    } else if let Some(quote) = ["'", "\""].into_iter().find(|quote| cursor.eat(quote)) {
        string(cursor, quote).map(Value::String)
    } else {
        word(cursor.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c)))
    }
}

fn items<T>(cursor: &mut Cursor, close: &str, item: impl Fn(&mut Cursor) -> Option<T>) -> Option<Vec<T>> {
    let mut items = Vec::new();
    while !cursor.eat(close) {
        items.push(item(cursor)?);
        if !cursor.eat(",") && !cursor.sees(close) {
            return None;
        }
    }
    Some(items)
}

fn word(word: &str) -> Option<Value> {
    match word {
        "None" => Some(Value::Null),
        "True" => Some(true.into()),
        "False" => Some(false.into()),
        _ if word.contains('.') => {
            word.parse().ok().and_then(serde_json::Number::from_f64).map(Value::Number)
        }
        _ => word.strip_prefix('+').unwrap_or(word).parse().ok().map(Value::Number),
    }
}

fn string(cursor: &mut Cursor, quote: &str) -> Option<String> {
    let (mut text, mut chars) = (String::new(), cursor.rest.chars());
    loop {
        match chars.next()? {
            c if quote.starts_with(c) => break,
            '\\' => match chars.next()? {
                'n' => text.push('\n'),
                'r' => text.push('\r'),
                't' => text.push('\t'),
                c @ ('\\' | '\'' | '"') => text.push(c),
                c @ ('x' | 'u' | 'U') => {
                    let digits = [('x', 2), ('u', 4)].iter().find(|(letter, _)| *letter == c);
                    let (code, rest) = chars.as_str().split_at_checked(digits.map_or(8, |(_, n)| *n))?;
                    text.push(char::from_u32(u32::from_str_radix(code, 16).ok()?)?);
                    chars = rest.chars();
                }
                c => text.extend(['\\', c]),
            },
            c => text.push(c),
        }
    }
    cursor.rest = chars.as_str();
    Some(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn literals_are_read_as_python_reads_them() {
        let text =
            r#"{'a': [True, None, (1,), (2), ()], 3: "it's\n\x41\u00e9\d", 'b': (.5, -1e-07, +2, 3.,),}"#;
        let expected =
            json!({ "a": [true, null, [1], 2, []], "3": "it's\nAé\\d", "b": [0.5, -1e-7, 2, 3.0] });
        assert_eq!(read(text), Some(expected));
        for text in ["", "007", "1.2.3", "nan", "[1 2]", "{1}", "'open", "True story", &"[".repeat(9999)] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
