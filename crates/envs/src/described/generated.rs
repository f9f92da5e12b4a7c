//! The tasks of `terminal-test` and of `tool-calling`.

use clotho_core::Rng;
use serde::Deserialize;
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

/// Each with what it does, its text and its number, and a request for it.
const TOOLS: [[&str; 5]; 5] = [
    ["order", "Order from the shop.", "item", "quantity", "Order NUMBER of the TEXT."],
    ["set_timer", "Start a timer.", "label", "minutes", "Start a timer called TEXT, for NUMBER minutes."],
    ["search_photos", "Find photos.", "topic", "limit", "Show me up to NUMBER photos tagged TEXT."],
    ["book_table", "Book a restaurant.", "restaurant", "guests", "We are NUMBER, and want a table at TEXT."],
    ["set_volume", "Set a speaker's volume.", "speaker", "level", "Turn the TEXT speaker to NUMBER."],
];

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Family {
    Terminal,
    Calls,
}

impl Family {
    pub fn rows(self, seed: u64, count: u16) -> Vec<Value> {
        let row = match self {
            Self::Terminal => terminal,
            Self::Calls => calls,
        };
        (0..count).map(|nth| row(&mut Rng::at(&[seed, nth.into()]))).collect()
    }
}

/// A `prompt`, three `tools`, and the `calls` that it asks for.
fn calls(rng: &mut Rng) -> Value {
    let mut tools = TOOLS;
    rng.shuffle(&mut tools);
    let schemas = tools[..3].iter().map(|&[name, description, text, number, _]| {
        let properties = json!({ text: { "type": "string" }, number: { "type": "integer" } });
        let parameters = json!({ "type": "object", "properties": properties, "required": [text, number] });
        json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
    });
    let [name, _, text, number, request] = tools[rng.below(3)];
    let (word, count) = (draw(rng, WORDS, 1)[0], 2 + rng.below(30));
    let prompt = request.replace("TEXT", word).replace("NUMBER", &count.to_string());
    let call = json!({ "name": name, "arguments": { text: word, number: count } });
    json!({ "prompt": prompt, "tools": Vec::from_iter(schemas), "calls": [call] })
}

/// A `prompt`, `files`, and the `path` that must end up holding the `answer`.
fn terminal(rng: &mut Rng) -> Value {
    let names = draw(rng, NAMES, 2);
    let [from, to] = [0, 1].map(|nth| format!("{}.txt", names[nth]));
    let count = 3 + rng.below(5);
    let lines = draw(rng, WORDS, count);
    let mut sorted = lines.clone();
    sorted.sort_unstable();
    let phrase = lines[..3].join(" ");
    let mut files = Map::from_iter([(from.clone(), json!(lines.join("\n") + "\n"))]);
    let (wordings, answer) = match rng.below(6) {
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
    json!({ "prompt": wordings[rng.below(2)], "files": files, "path": to, "answer": answer })
}

fn parts(part: &str, from: &str, to: &str) -> [String; 2] {
    [format!("Save {part} {from} in {to}."), format!("{to} should hold only {part} {from}.")]
}

fn draw<const N: usize>(rng: &mut Rng, mut words: [&'static str; N], count: usize) -> Vec<&'static str> {
    rng.shuffle(&mut words);
    words[..count].to_vec()
}
