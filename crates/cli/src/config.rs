//! `clotho config`.

use std::io::IsTerminal;

use clap::Subcommand;
use clotho_app::{App, AppError, Configuration, Overrides, read_text_from};
use serde_json::Value;

use crate::report::printable;
use crate::{Output, output, progress};

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Show your settings, and which keys are set
    #[command(after_help = "Example:\n  clotho config show")]
    Show,
    /// Change a setting, or save a key
    #[command(after_help = "Examples:\n  clotho config set model Qwen/Qwen3-0.6B\n  \
            clotho config set mcp.check_minutes 5\n  clotho config set OPENROUTER_API_KEY")]
    Set {
        /// A setting of training, SECTION.SETTING, or in capitals a key
        name: String,
        /// The new value. Leave a key's out to type or pipe it, which keeps it out of your shell's history
        #[arg(allow_hyphen_values = true)]
        value: Option<String>,
    },
    /// Remove a setting or a key
    #[command(after_help = "Example:\n  clotho config unset model")]
    Unset {
        /// As `clotho config show` names it
        name: String,
    },
}

impl ConfigCommand {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let is_key = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_uppercase())
                && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'))
        };
        let check = |app: &App, section: &str, changes: &Overrides| match section {
            "api" => app.section::<clotho_server::atropos::Settings>(section, changes).map(drop),
            _ => app.section::<clotho_server::Settings>(section, changes).map(drop),
        };
        let configuration = match self {
            Self::Show => app.configuration(),
            Self::Set { name, value } if is_key(&name) => {
                app.set_key(&name, Some(value.map_or_else(|| typed(&name), Ok)?.trim()))
            }
            Self::Set { name, value: None } => Err(AppError::Input(format!("give a value after `{name}`"))),
            Self::Set { name, value } => app.set_setting(&name, value.as_deref(), check),
            Self::Unset { name } if is_key(&name) => app.set_key(&name, None),
            Self::Unset { name } => app.set_setting(&name, None, check),
        };
        Ok(output(&configuration?, show))
    }
}

fn typed(name: &str) -> Result<String, AppError> {
    const INPUT: &str = "standard input";
    if !std::io::stdin().is_terminal() {
        return read_text_from(INPUT, std::io::stdin()).map_err(|error| AppError::Input(error.to_string()));
    }
    progress::say(format!("{name}:"));
    console::Term::stderr().read_secure_line().map_err(|source| AppError::Io { path: INPUT.into(), source })
}

fn show(Configuration { path, settings, keys }: &Configuration) -> String {
    let lines = settings.as_object().into_iter().flatten().flat_map(|(name, value)| match value {
        Value::Object(section) => {
            section.iter().map(|(key, value)| format!("{name}.{key} = {value}\n")).collect()
        }
        Value::Null => Vec::new(),
        _ => vec![format!("{name} = {value}\n")],
    });
    let keys = if keys.is_empty() { "none".into() } else { keys.join(", ") };
    printable(&format!("# {}\n{}# Keys that are set: {keys}\n", path.display(), String::from_iter(lines)))
}
