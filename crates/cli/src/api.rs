//! `clotho api`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use clotho_app::queue::Report;
use clotho_app::{App, AppError, Event, Overrides};
use clotho_server::atropos;
use serde::Serialize;

use crate::report::count;
use crate::{Output, args, output};

/// Queue environments' groups for a trainer: the trajectory API of Atropos, in place of run-api
#[derive(Args, Serialize)]
#[command(after_help = "Example:\n  clotho api")]
pub struct Api {
    /// The port to listen on; 0 takes any that is free [default: 8000]
    #[arg(long)]
    port: Option<u16>,
    /// The address to listen on; any but loopback needs a token [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    host: Option<String>,
    /// What clients must send to be let in [default: $CLOTHO_TOKEN]
    #[arg(long)]
    token: Option<String>,
    /// The queue to keep or go on with; each API needs its own [default: default]
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// The most that waiting groups may take on disk [default: 2048]
    #[arg(long, value_name = "MB", value_parser = args::finite)]
    max_queue: Option<f64>,
    /// The largest request, once inflated [default: 256]
    #[arg(long, value_name = "MB", value_parser = args::finite)]
    max_body: Option<f64>,
    /// How long a group waits for room, and a silent environment keeps its share [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = args::finite)]
    max_wait: Option<f64>,
    /// A YAML file of settings, named as the flags are
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
}

impl Api {
    pub fn run(self, app: &Arc<App>) -> Result<Output, AppError> {
        let overrides = Overrides { config: self.config.clone(), ..args::flags(&self) };
        let api = atropos::Api::open(app, app.section("api", &overrides)?)?;
        app.tell(Event::Notice(&format!("Listening on http://{}", api.door().address())));
        app.tell(Event::Notice(&format!("Give trainers and environments the URL {}", api.door().url())));
        Ok(output(&api.run()?, farewell))
    }
}

fn farewell(Report { queued, buffered, lent, path, .. }: &Report) -> String {
    format!("Kept {} in {}.\n", count(queued + buffered + lent, "group"), path.display())
}
