//! The `judge:` section, which `docs/judging.md` describes.

use std::num::NonZero;
use std::path::Path;

use clotho_envs::judge::Rubric;
use serde::{Deserialize, Serialize};

use crate::{AppError, Result};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub key_env: Option<String>,
    pub rubric: Option<String>,
    pub concurrency: NonZero<usize>,
    pub max_tokens: NonZero<usize>,
    pub max_bytes: NonZero<usize>,
    pub quiet_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        let count = |n| NonZero::new(n).expect("no default is zero");
        Self {
            model: None,
            base_url: None,
            key_env: None,
            rubric: None,
            concurrency: count(4),
            max_tokens: count(1024),
            max_bytes: count(24_000),
            quiet_seconds: 30,
        }
    }
}

impl Settings {
    pub fn refuse_without_model(&self) -> Result<()> {
        let flags =
            [("--base-url", &self.base_url), ("--rubric", &self.rubric), ("--key-env", &self.key_env)];
        match flags.into_iter().find(|(_, value)| value.is_some()) {
            Some((flag, _)) => Err(AppError::Input(format!(
                "{flag} is for a model as the judge; name one with --model, or judge by --rules"
            ))),
            None => Ok(()),
        }
    }

    pub fn rubric(&self) -> Result<Rubric> {
        self.rubric.as_deref().map(read_rubric).transpose().map(Rubric)
    }
}

/// From its file or its text. A mistyped path must not be taken for the text.
pub fn read_rubric(given: &str) -> Result<String> {
    let path = Path::new(given);
    let is_typed = path.extension().is_some_and(|it| ["md", "txt"].iter().any(|known| it == *known));
    let is_word = !given.contains(char::is_whitespace) && given.is_ascii();
    let is_named = is_word && given.trim_end_matches('.').contains(['/', '.']);
    let text = if path.is_file() || is_typed || is_named {
        clotho_datasets::read_text(path)
            .map_err(|error| AppError::Input(format!("the rubric {error}, or give its text")))?
    } else {
        given.to_owned()
    };
    match text.trim() {
        "" => Err(AppError::Input("the rubric is empty; say in it what is good and what is bad".into())),
        text => Ok(text.replace("\r\n", "\n")),
    }
}
