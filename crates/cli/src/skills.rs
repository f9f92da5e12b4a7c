//! `clotho skills`.

use std::path::PathBuf;

use clap::Subcommand;
use clotho_app::skills::{self, Installed, Skill};
use clotho_app::{App, AppError};

use crate::report::{count, printable, table};
use crate::{Output, output};

#[derive(Subcommand)]
pub enum SkillsCommand {
    /// List the skills
    #[command(after_help = "Example:\n  clotho skills list")]
    List,
    /// Write them where an agent will find them
    #[command(
        after_help = "Examples:\n  clotho skills install\n  clotho skills install --output my-agent/skills"
    )]
    Install {
        /// Where they go [default: skills/clotho in $HERMES_HOME, or in ~/.hermes]
        #[arg(long, value_name = "FOLDER")]
        output: Option<PathBuf>,
        /// Replace those that have been edited too
        #[arg(long)]
        force: bool,
    },
}

impl SkillsCommand {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        Ok(match self {
            Self::List => output(skills::list().as_slice(), |all| {
                table(
                    ["skill", "for"],
                    all.iter()
                        .map(|Skill { name, description }| [name, description].map(|it| it.to_string())),
                )
            }),
            Self::Install { output: folder, force } => {
                output(&app.install_skills(folder.as_deref(), force)?, installed)
            }
        })
    }
}

fn installed(Installed { folder, installed, .. }: &Installed) -> String {
    printable(&format!(
        "Wrote {} to {}. For the tools, add this to Hermes's config.yaml:\n\n\
         mcp_servers:\n  clotho:\n    {{command: clotho, args: [mcp]}}\n",
        count(installed.len(), "skill"),
        folder.display()
    ))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use clap::Parser;
    use clotho_app::toolkit::Toolkit;

    use super::*;
    use crate::args::{Cli, normalise};

    /// The lines of its fenced blocks, and its inline code.
    fn code(text: &str) -> Vec<String> {
        let pieces = |(nth, part): (usize, &str)| match nth % 2 {
            1 => part.replace("\\\n", " ").lines().map(|line| line.trim().to_owned()).collect(),
            _ => Vec::from_iter(part.split('`').skip(1).step_by(2).map(str::to_owned)),
        };
        text.split("```").enumerate().flat_map(pieces).collect()
    }

    fn parse(command: &str) -> Result<(), String> {
        let words = shlex::split(command).ok_or("its quotes do not match")?;
        match Cli::try_parse_from(normalise(words.into_iter().map(Into::into))) {
            Err(error) if error.use_stderr() => Err(error.to_string()),
            _ => Ok(()),
        }
    }

    #[test]
    fn every_command_and_tool_that_a_skill_names_exists() {
        let app = Arc::new(App::open(Default::default(), |_| {}).unwrap());
        let tools = Toolkit::new(&app, Default::default(), Box::new(|_| false)).schemas();
        assert!(parse("clotho train grpo tickets --no-such-flag").is_err());
        for ((name, text), listed) in skills::SKILLS.into_iter().zip(skills::list()) {
            assert!(
                text.starts_with(&format!("---\nname: {name}\n")) && text.contains("Checked against"),
                "{name}"
            );
            assert!(
                (1..=60).contains(&listed.description.len()),
                "Hermes would cut the description of {name}"
            );
            let commands = Vec::from_iter(code(text).into_iter().filter(|code| code.starts_with("clotho ")));
            assert!(!commands.is_empty(), "{name}");
            commands.iter().for_each(|command| assert_eq!(parse(command), Ok(()), "{name}: {command}"));
            let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
            for word in words.filter(|word| word.starts_with("rl_") && word.len() > 3) {
                assert!(tools.iter().any(|(tool, _)| tool["function"]["name"] == word), "{name}: {word}");
            }
        }
    }
}
