//! `clotho serve`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use clotho_app::{App, AppError, Event, Overrides};
use clotho_server::{Server, Status};
use serde::Serialize;

use crate::{Output, args, output, report};

/// Record an agent through a proxy or a local model, and rate its work in a web page
#[derive(Args, Serialize)]
#[command(after_help = "Examples:\n  clotho serve --upstream http://localhost:11434/v1\n  \
        clotho serve --model my-adapter\n\n\
        Then set your agent's base URL to http://127.0.0.1:8700/v1, and open http://127.0.0.1:8700/\n\
        A program rates a reply with POST /v1/feedback, and asks for an adapter as the model clotho/NAME.")]
pub struct Serve {
    /// Relay requests to this base URL, which ends in /v1
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// Answer with this hub id, folder, adapter or `live`; with --upstream too, only requests that name it
    #[arg(long)]
    model: Option<String>,
    /// The port to listen on; 0 takes any that is free [default: 8700]
    #[arg(long)]
    port: Option<u16>,
    /// The address to listen on; any but loopback needs a token [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    host: Option<String>,
    /// What clients must send to be let in [default: $CLOTHO_TOKEN]
    #[arg(long)]
    token: Option<String>,
    /// A YAML file of settings, named as the flags are
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    engine: Engine,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Local model")]
struct Engine {
    /// Where the arithmetic happens: local or tinker [default: local]
    #[arg(long)]
    backend: Option<String>,
    /// Threads to use; the replies do not depend on it [default: every core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Force a kernel path: amx-bf16, avx512-bf16, avx512, avx2, neon or plain [default: auto]
    #[arg(long, value_name = "NAME")]
    kernels: Option<String>,
    /// The memory for each base model [default: its weights, and 1 GB of cache or one full context if that is more]
    #[arg(long, value_name = "GB", value_parser = args::finite)]
    max_memory: Option<f64>,
    /// The most tokens in a prompt and its reply [default: the model's context, or what memory allows]
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
}

impl Serve {
    pub fn run(self, app: &Arc<App>) -> Result<Output, AppError> {
        let overrides = Overrides { config: self.config.clone(), ..args::flags(&self) };
        let server = Server::open(app, app.section("serve", &overrides)?)?;
        greeting(&server).iter().for_each(|line| app.tell(Event::Notice(line)));
        Ok(output(&server.run()?, farewell))
    }
}

fn greeting(server: &Server) -> Vec<String> {
    let (url, Status { upstream, model, .. }) = (server.url(), server.status());
    let job = match (&upstream, &model) {
        (Some(upstream), Some(model)) => format!("Answering as {model}, and relaying the rest to {upstream}"),
        (Some(upstream), None) => format!("Relaying to {upstream}"),
        (None, Some(model)) => format!("Answering as {model}"),
        (None, None) => "Serving the page alone. To record an agent, give --upstream URL or --model".into(),
    };
    let mut lines = vec![format!("Listening on http://{}", server.address()), job];
    if upstream.is_some() || model.is_some() {
        lines.push(format!("Set your agent's base URL to {url}/v1"));
    }
    lines.push(format!("Read and rate at {url}/"));
    lines
}

fn farewell(Status { recording, .. }: &Status) -> String {
    let lost = if recording.failed > 0 {
        format!(", and failed to record {}", recording.failed)
    } else {
        String::new()
    };
    format!("Recorded {}{lost}.\n", report::count(recording.recorded as usize, "request"))
}
