//! The tasks of `terminal-test`. Each is done when one file has the right text.

use clotho_core::Rng;
use serde_json::{Map, Value, json};

const NAMES: [&str; 24] = [
    "notes", "todo", "report", "draft", "log", "menu", "plan", "list", "memo", "diary", "index", "stock",
    "guests", "agenda", "recipe", "budget", "letter", "output", "result", "summary", "backup", "status",
    "inbox", "answer",
];
const WORDS: [&str; 32] = [
    "apple", "river", "stone", "cloud", "tiger", "lemon", "piano", "garden", "winter", "candle", "forest",
    "silver", "rocket", "bridge", "pencil", "island", "window", "coffee", "marble", "thunder", "orange",
    "castle", "mirror", "desert", "violet", "harbor", "pepper", "meadow", "copper", "ladder", "button",
    "anchor",
];

/// Rows of `prompt`, `files`, and the `path` that must end up holding the `answer`.
pub(crate) fn rows(seed: u64, count: usize) -> Vec<Value> {
    (0..count as u64).map(|nth| row(&mut Rng::at(&[seed, nth]))).collect()
}

fn row(rng: &mut Rng) -> Value {
    let names = draw(rng, NAMES, 2);
    let [from, to] = [0, 1].map(|nth| format!("{}.txt", names[nth]));
    let count = 3 + below(rng, 5);
    let lines = draw(rng, WORDS, count);
    let mut sorted = lines.clone();
    sorted.sort_unstable();
    let phrase = lines[..3].join(" ");
    let mut files = Map::from_iter([(from.clone(), json!(lines.join("\n") + "\n"))]);
    let (wordings, answer) = match below(rng, 6) {
        0 => {
            files.clear();
            let create = format!("Create a file called {to} that contains exactly: {phrase}");
            ([create, format!("Write the text \"{phrase}\" to {to}.")], phrase)
        }
        1 => ([format!("Copy {from} to {to}."), format!("Make {to} a copy of {from}.")], lines.join("\n")),
        2 => (parts("the first line of", &from, &to), lines[0].into()),
        3 => (parts("the last line of", &from, &to), lines[count - 1].into()),
        4 => (parts("the number of lines in", &from, &to), count.to_string()),
        _ => (parts("the sorted lines of", &from, &to), sorted.join("\n")),
    };
    json!({ "prompt": wordings[below(rng, 2)], "files": files, "path": to, "answer": answer })
}

fn parts(part: &str, from: &str, to: &str) -> [String; 2] {
    [format!("Save {part} {from} in {to}."), format!("{to} should hold only {part} {from}.")]
}

fn draw<const N: usize>(rng: &mut Rng, mut words: [&'static str; N], count: usize) -> Vec<&'static str> {
    rng.shuffle(&mut words);
    words[..count].to_vec()
}

fn below(rng: &mut Rng, bound: usize) -> usize {
    (rng.unit() * bound as f64) as usize
}
