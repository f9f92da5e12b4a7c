//! Where settings come from, weakest first: `$CLOTHO_HOME/config.yaml`, a `--config` file, and flags.
//! Those of training stand at the top of a file, and other commands have a section each.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::files::read_text;
use crate::{App, AppError, Result};

pub(crate) const SECTIONS: [&str; 8] = ["api", "batch", "gate", "improve", "judge", "mcp", "redact", "serve"];

type Changes = Map<String, Value>;
/// One source's changes, with its file.
pub(crate) type Layer = (Changes, Option<PathBuf>);

/// What one command changes.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub config: Option<PathBuf>,
    /// By the names of the settings. A null is a flag that was not given.
    pub flags: Changes,
}

impl App {
    /// The settings of one section. `T` should deny unknown fields.
    pub fn section<T>(&self, name: &str, overrides: &Overrides) -> Result<T>
    where
        T: Default + Serialize + DeserializeOwned,
    {
        self.layers(Some(name), overrides)?.into_iter().try_fold(T::default(), |settings, (changes, file)| {
            apply(without_stale_key(settings, &changes), changes, file.as_deref(), |_, _| Ok(()))
        })
    }

    /// Each source's changes to a section or to the top. A `--config` file was
    /// written for this command, so it may leave the section's name out.
    pub(crate) fn layers(&self, section: Option<&str>, overrides: &Overrides) -> Result<Vec<Layer>> {
        let in_home = Some(self.home.config()).filter(|file| file.exists());
        let mut layers = Vec::new();
        for file in in_home.iter().chain(&overrides.config) {
            let mut top = read(file)?;
            let changes = match section {
                Some(name) if has_sections(&top) || Some(file) != overrides.config.as_ref() => {
                    mapping(top.remove(name).unwrap_or_default()).ok_or_else(|| {
                        let file = file.display();
                        AppError::Input(format!("{file}: `{name}:` needs its settings indented below it"))
                    })?
                }
                _ => top.into_iter().filter(|(key, _)| !SECTIONS.contains(&key.as_str())).collect(),
            };
            layers.push((changes, Some(file.clone())));
        }
        layers.push((overrides.flags.clone(), None));
        Ok(layers)
    }
}

/// A key is for the endpoint that it was named beside, and must not follow to another.
fn without_stale_key<T: Serialize + DeserializeOwned>(settings: T, changes: &Changes) -> T {
    let mut json = json!(settings);
    let origin = |url: Option<&Value>| clotho_remote::origin(url?.as_str()?);
    let asked = origin(changes.get("base_url").or(changes.get("base-url")));
    let moves = asked.zip(origin(json.get("base_url"))).is_some_and(|(new, old)| new != old);
    match json.get_mut("key_env").filter(|_| moves).map(Value::take) {
        Some(_) => serde_json::from_value(json).unwrap_or(settings),
        None => settings,
    }
}

/// Makes changes one at a time, so that an error can name the one at fault and its file.
pub(crate) fn apply<T: Serialize + DeserializeOwned>(
    mut settings: T,
    changes: Changes,
    file: Option<&Path>,
    check: impl Fn(&T, &str) -> Result<(), String>,
) -> Result<T> {
    for (key, value) in changes.into_iter().filter(|(_, value)| !value.is_null()) {
        let (key, mut json) = (key.replace('-', "_"), json!(settings));
        let refuse = |why: &str| {
            AppError::Input(match file {
                Some(file) => format!("{}: {key} is {value}; {why}", file.display()),
                None => format!("--{} is {value}; {why}", key.replace('_', "-")),
            })
        };
        json[&key] = value.clone();
        settings = serde_json::from_value(json).map_err(|error| refuse(&plainly(&error, &key)))?;
        check(&settings, &key).map_err(|why| refuse(&why))?;
    }
    Ok(settings)
}

/// serde speaks of Rust's types, and answers a misspelt name with a list of all the others.
fn plainly(error: &serde_json::Error, key: &str) -> String {
    let text = error.to_string();
    if let Some(known) = text.strip_prefix(&format!("unknown field `{key}`")) {
        let names = Vec::from_iter(known.split('`').skip(1).step_by(2));
        let cure = match names.iter().find(|name| strsim::damerau_levenshtein(name, key) <= 2) {
            Some(near) => format!("did you mean `{near}`?"),
            None if names.len() <= 20 => format!("choose from {}", names.join(", ")),
            None => "each has the name of a flag in its command's --help, and some a section, as `serve.upstream` has".into(),
        };
        return format!("there is no such setting; {cure}");
    }
    let kinds = [
        ("a nonzero usize", "a whole number above 0"),
        ("usize", "a whole number"),
        ("u64", "a whole number"),
        ("u32", "a whole number"),
        ("u16", "a whole number up to 65535"),
        ("f64", "a number"),
        ("f32", "a number"),
    ];
    kinds.iter().fold(text, |text, (rust, plain)| {
        text.replace(&format!("expected {rust}"), &format!("expected {plain}"))
    })
}

/// A setting may be spelt as its flag is, or as Atropos has it.
pub(crate) fn usual_name(name: &str) -> String {
    name.trim().replace('-', "_").replace("use_wandb", "wandb")
}

pub(crate) fn is_sectioned(file: &Path) -> Result<bool> {
    Ok(has_sections(&read(file)?))
}

fn has_sections(top: &Changes) -> bool {
    SECTIONS.iter().any(|name| top.contains_key(*name))
}

pub(crate) fn read(file: &Path) -> Result<Changes> {
    let refuse = |why: String| AppError::Input(format!("{}: {why}", file.display()));
    let text = read_text(file)?;
    let yaml =
        serde_saphyr::from_str(&text).map_err(|error| refuse(format!("this is not valid YAML: {error}")))?;
    mapping(yaml).ok_or_else(|| refuse("expected a line for each setting, such as `steps: 100`".into()))
}

fn mapping(yaml: Value) -> Option<Changes> {
    match yaml {
        Value::Object(settings) => Some(settings),
        Value::Null => Some(Map::new()),
        _ => None,
    }
}
