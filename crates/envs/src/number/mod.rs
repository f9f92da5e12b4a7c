//! Finds the number that a text gives as its answer. Numbers are exact fractions, so that every
//! spelling of one value matches and no two different values do.

mod digits;
#[cfg(test)]
mod tests;
mod value;
mod words;

use value::Number;

/// The number that a reply ends on: its last `\boxed{}`, else what follows `####`, else its last
/// number in digits, else in words.
pub(crate) fn concluded(reply: &str) -> Option<Number> {
    match marked(reply) {
        Some(text) => sole(text),
        None => match digits::find(&digits::plain(reply)).pop() {
            Some(last) => last,
            None => words::find(reply).pop()?,
        },
    }
}

/// The number that a row gives as right, and its text. Stricter than [`concluded`]: a number that
/// merely occurs in the answer, as in `Route 66`, is not taken.
pub(crate) fn gold(answer: &str) -> Option<(&str, Number)> {
    let text = marked(answer).unwrap_or(answer).trim();
    let value = last_side(text);
    let is_numeric = digits::is_leading(&digits::plain(value)) || words::is_all(value);
    Some((text, sole(text).filter(|_| is_numeric)?))
}

fn marked(text: &str) -> Option<&str> {
    last_box(text).or_else(|| after_hashes(text))
}

/// An empty box is only the instruction repeated, and does not count.
fn last_box(text: &str) -> Option<&str> {
    text.rsplit(r"\boxed").take(text.matches(r"\boxed").count()).find_map(|rest| {
        let inside = rest.trim_start().strip_prefix('{')?;
        let mut depth = 1;
        let end = inside.find(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth == 0
        })?;
        Some(inside[..end].trim()).filter(|inside| !inside.is_empty())
    })
}

/// `####` also opens a Markdown heading, such as `#### Step 2` or `#### 2. Add them`.
fn after_hashes(text: &str) -> Option<&str> {
    let line = text.rsplit_once("####")?.1.trim_start().lines().next()?;
    let is_numbered = line
        .split_once(". ")
        .is_some_and(|(number, title)| number.parse::<u8>().is_ok() && !title.trim().is_empty());
    ((digits::is_leading(&digits::plain(line)) && !is_numbered) || words::is_all(line)).then_some(line)
}

/// The number in a marked answer. Offering several, as in `3 or 4`, is no answer.
fn sole(text: &str) -> Option<Number> {
    let text = last_side(text).trim();
    if [r"\sqrt", r"\pi", r"\pm", "√", "π", "±"].iter().any(|symbol| text.contains(symbol)) {
        return None;
    }
    // Here a dash before a space is a sign. In prose it would be a bullet.
    let text = text.strip_prefix("- ").map_or(text.into(), |rest| format!("-{rest}"));
    let found = digits::find(&digits::plain(&text));
    let [only] = <[_; 1]>::try_from(if found.is_empty() { words::find(&text) } else { found }).ok()?;
    only
}

fn last_side(equation: &str) -> &str {
    equation.rsplit('=').next().unwrap_or(equation)
}
