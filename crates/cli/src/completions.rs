//! `clotho completions`.

use std::sync::LazyLock;

use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;
use serde_json::json;

use crate::Output;
use crate::args::Cli;

static TREE: LazyLock<Command> = LazyLock::new(Cli::command);

/// Print a script with which a shell completes commands and flags
#[derive(Args)]
#[command(after_help = "Example:\n  clotho completions bash\n\nTo keep it:\n  \
    In ~/.bashrc                   eval \"$(clotho completions bash)\"\n  \
    In ~/.zshrc, after compinit    eval \"$(clotho completions zsh)\"\n  \
    In ~/.config/fish/config.fish  clotho completions fish | source")]
pub struct Completions {
    /// The shell that will read it
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Output {
        let mut script = Vec::new();
        let mut tree = visible(&TREE).version(env!("CARGO_PKG_VERSION"));
        clap_complete::generate(self.shell, &mut tree, "clotho", &mut script);
        let text = String::from_utf8_lossy(&script).into_owned();
        Output { json: json!({ "shell": self.shell.to_string(), "script": text }), text, status: 0 }
    }
}

/// The generators would offer what the help hides.
fn visible(command: &'static Command) -> Command {
    Command::new(command.get_name())
        .about(command.get_about().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .args(command.get_arguments().filter(|arg| !arg.is_hide_set()))
        .groups(command.get_groups())
        .subcommands(command.get_subcommands().filter(|it| !it.is_hide_set()).map(visible))
}
