//! `config show`, `set` and `unset`: the owner's `config.yaml` and `.env`.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::config::{self, SECTIONS, usual_name};
use crate::files::{create_private, read_text, write_text};
use crate::{App, AppError, Overrides, Result, dotenv};

/// Those that some command reads, and so are shown wherever they are set.
const KEYS: [&str; 8] = [
    "CLOTHO_TOKEN",
    "HF_TOKEN",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "RL_API_URL",
    "TINKER_API_KEY",
    "TINKER_BASE_URL",
    "WANDB_API_KEY",
];

#[derive(Debug, Serialize)]
pub struct Configuration {
    pub path: PathBuf,
    /// What the file says, redacted.
    pub settings: Value,
    /// The names of those that are set.
    pub keys: Vec<String>,
}

impl App {
    pub fn configuration(&self) -> Result<Configuration> {
        let path = self.home.config();
        let settings = json!(path.exists().then(|| config::read(&path)).transpose()?.unwrap_or_default());
        let own = dotenv::parse(&read_or_empty(&self.home.dotenv())?).into_keys();
        let known = KEYS.into_iter().filter(|name| self.key(name).is_some());
        let mut keys = Vec::from_iter(own.chain(known.map(str::to_owned)));
        keys.sort();
        keys.dedup();
        Ok(Configuration { path, settings: self.redacted_json(&settings), keys })
    }

    /// `name` is `setting` or `section.setting`, and no `value` removes it. `check_own` is given the changes to a
    /// section that the caller defines. The file's other lines, comments included, stay as they are.
    pub fn set_setting(
        &self,
        name: &str,
        value: Option<&str>,
        check_own: impl Fn(&Self, &str, &Overrides) -> Result<()>,
    ) -> Result<Configuration> {
        let name = usual_name(name);
        let (section, key) = name.split_once('.').map_or((None, name.as_str()), |(it, key)| (Some(it), key));
        let check = |value: &Value| {
            let changes =
                Overrides { config: None, flags: Map::from_iter([(key.to_owned(), value.clone())]) };
            if value.is_null() {
                return Err(AppError::Input(format!("give a value, or use `clotho config unset {name}`")));
            }
            // The file is left out, or a bad value in it could never be mended.
            Self { home: self.home.without_config(), ..self.refreshed() }
                .check_setting(section, &changes, &check_own)
                .map_err(|error| match error {
                    AppError::Input(why) => AppError::Input(
                        why.replace(&format!("--{} is", key.replace('_', "-")), &format!("{name} is")),
                    ),
                    other => other,
                })
        };
        let value = value.map(|text| {
            if self.redacted(text) != text {
                return Err(AppError::Input(
                    "that value holds a secret. Keys go by their own names, as in `clotho config set HF_TOKEN`".into(),
                ));
            }
            // The setting holds in every folder.
            let folder = Path::new(text).canonicalize().ok();
            let folder = folder.filter(|it| key == "model" && it.join("config.json").is_file());
            let text = folder.as_deref().and_then(Path::to_str).unwrap_or(text);
            // A name may look like a number.
            let (read, plain) = (serde_saphyr::from_str(text).unwrap_or(json!(text)), json!(text));
            check(&read).map(|()| read).or_else(|error| check(&plain).map(|()| plain).map_err(|_| error))
        });
        let (path, value) = (self.home.config(), value.transpose()?);
        let places = Vec::from_iter(section.into_iter().chain([key]));
        let text = read_or_empty(&path)?;
        let mut lines = edit(&Vec::from_iter(text.lines()), &places, value.as_ref(), "");
        if value.is_none() && lines.len() == text.lines().count() {
            self.warn(format!("`{name}` was not set"));
        }
        let origin = |url: &Value| clotho_remote::origin(url.as_str()?);
        let old = serde_saphyr::from_str::<Value>(&text).unwrap_or_default()[places[0]].clone();
        if key == "base_url"
            && old["key_env"].is_string()
            && origin(&old[key]).is_some_and(|old| Some(old) != value.as_ref().and_then(origin))
        {
            self.warn(format!("`{}.key_env` was for the old endpoint, and is removed", places[0]));
            lines =
                edit(&Vec::from_iter(lines.iter().map(String::as_str)), &[places[0], "key_env"], None, "");
        }
        let edited = lines.join("\n") + "\n";
        let read = serde_saphyr::from_str::<Value>(&edited).ok();
        let found = read.map(|all| {
            places
                .iter()
                .fold(all, |mut within, key| within.get_mut(*key).map(Value::take).unwrap_or_default())
        });
        if found != Some(value.unwrap_or_default()) {
            let path = path.display();
            return Err(AppError::Input(format!(
                "{path} does not have a line for each setting; edit it by hand"
            )));
        }
        self.rewrite(&path, &edited)
    }

    /// No `value` removes it.
    pub fn set_key(&self, name: &str, value: Option<&str>) -> Result<Configuration> {
        if value
            .is_some_and(|value| value.is_empty() || value.contains(|c: char| c == '\'' || c.is_control()))
        {
            return Err(AppError::Input(format!("{name} must be one line, without quotes; copy it again")));
        }
        let (path, text) = (self.home.dotenv(), read_or_empty(&self.home.dotenv())?);
        let others = crate::dotenv::without(&text, name);
        let others = others.lines().map(|line| format!("{line}\n"));
        self.rewrite(
            &path,
            &String::from_iter(others.chain(value.map(|value| format!("{name}='{value}'\n")))),
        )
    }

    fn check_setting(
        &self,
        section: Option<&str>,
        changes: &Overrides,
        check_own: impl Fn(&Self, &str, &Overrides) -> Result<()>,
    ) -> Result<()> {
        match section {
            None => self.offline_settings(changes).map(drop),
            // Only an environment knows its keys.
            Some("env") => Ok(()),
            Some("gate") => self.check_gate(changes),
            Some(name @ "batch") => self.section::<crate::batch::Settings>(name, changes).map(drop),
            Some(name @ "improve") => self.section::<crate::improving::Options>(name, changes).map(drop),
            Some(name @ "judge") => self.section::<crate::judging::Settings>(name, changes).map(drop),
            Some(name @ "mcp") => self.section::<crate::toolkit::Permissions>(name, changes).map(drop),
            Some("redact") => self.redactor_with(changes).map(drop),
            Some(name) if SECTIONS.contains(&name) => check_own(self, name, changes),
            Some(name) => Err(AppError::Input(format!(
                "there is no section `{name}`; there are: {}",
                SECTIONS.join(", ")
            ))),
        }
    }

    /// A link keeps pointing at the file.
    fn rewrite(&self, path: &Path, text: &str) -> Result<Configuration> {
        create_private(self.home.root())?;
        let path = path.canonicalize().unwrap_or(path.into());
        write_text(&path, text)?;
        self.refreshed().configuration()
    }
}

fn read_or_empty(path: &Path) -> Result<String> {
    if path.exists() { read_text(path) } else { Ok(String::new()) }
}

/// Replaces, adds or removes the entry at `keys` in a YAML mapping. `usual` is the indent of an empty one.
fn edit(lines: &[&str], keys: &[&str], value: Option<&Value>, usual: &str) -> Vec<String> {
    let depth = |line: &str| line.len() - line.trim_start().len();
    let says =
        |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#') && line.trim() != "---";
    let indent = lines.iter().copied().find(says).map_or(usual, |line| &line[..depth(line)]);
    let is_entry =
        |line: &&str| says(line) && depth(line) <= indent.len() && !line.trim_start().starts_with('-');
    let is_named = |line: &&str| line.split(':').next().is_some_and(|key| usual_name(key) == keys[0]);
    let start = lines.iter().position(|line| is_entry(line) && is_named(line));
    let (before, rest) = lines.split_at(start.unwrap_or(lines.len()));
    let next = rest.iter().skip(1).position(is_entry).map_or(rest.len(), |at| at + 1);
    // The comments before the next entry are its own.
    let (entry, after) = rest.split_at(rest[..next].iter().rposition(says).map_or(0, |last| last + 1));
    let own = |lines: &[&str]| Vec::from_iter(lines.iter().map(|line| line.to_string()));
    let entry = match keys {
        [key] => {
            let line = entry.first().copied().unwrap_or_default();
            let is_comment =
                |&(at, _): &(usize, &str)| serde_saphyr::from_str::<Value>(line[..at].trim()).is_ok();
            let comment = line
                .match_indices(" #")
                .find(is_comment)
                .map_or("", |(at, _)| &line[line[..at].trim_end().len()..]);
            Vec::from_iter(value.map(|value| format!("{indent}{key}: {value}{comment}")))
        }
        _ if entry.is_empty() && value.is_none() => Vec::new(),
        _ => {
            let heading = entry.first().map_or(format!("{}:", keys[0]), |line| line.to_string());
            [vec![heading], edit(entry.get(1..).unwrap_or_default(), &keys[1..], value, "  ")].concat()
        }
    };
    [own(before), entry, own(after)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_changes_its_own_lines_alone() {
        let text = "# mine\nmax-tokens: 9  # low\ngate:\n    guards:\n    - a\n    # why\n    env: x\n\n# last\nseed: 1";
        let edited = |keys: &[&str], value: Option<Value>| {
            edit(&Vec::from_iter(text.lines()), keys, value.as_ref(), "").join("\n")
        };
        assert_eq!(edited(&["max_tokens"], Some(json!(5))), text.replace("max-tokens: 9", "max_tokens: 5"));
        assert_eq!(edited(&["gate", "guards"], None), text.replace("    guards:\n    - a\n", ""));
        assert_eq!(
            edited(&["gate", "judge"], Some(json!(true))),
            text.replace("x\n\n", "x\n    judge: true\n\n")
        );
        assert_eq!(
            edited(&["mcp", "model"], Some(json!("a: b"))),
            format!("{text}\nmcp:\n  model: \"a: b\"")
        );
        assert_eq!(edited(&["mcp", "model"], None), text);
    }
}
