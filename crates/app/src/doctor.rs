//! `doctor`: what works on this machine, and what to do about the rest.

use clotho_agent::sandbox::{Confinement, enforcement};
use clotho_engine::KernelPath;
use serde::Serialize;

use crate::files::read_text;
use crate::machine::{self, GB};
use crate::{App, Overrides};

/// What the quickstart is allowed to take.
const QUICKSTART_GB: f64 = 1.5;

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Finding,
    pub detail: String,
    pub cure: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Finding {
    Ok,
    Warning,
    Failed,
}

impl Check {
    fn ok(name: &'static str, detail: impl ToString) -> Self {
        Self { name, status: Finding::Ok, detail: detail.to_string(), cure: None }
    }

    fn failed(name: &'static str, error: impl ToString) -> Self {
        Self { status: Finding::Failed, ..Self::ok(name, error) }
    }

    fn warn_if(self, condition: bool, cure: &'static str) -> Self {
        if condition { Self { status: Finding::Warning, cure: Some(cure), ..self } } else { self }
    }
}

/// By running a command in one.
fn check_sandbox() -> Check {
    let found =
        enforcement().and_then(|what| Confinement::default().check().map(|()| what).map_err(|error| error.0));
    let is_absent = found.is_err();
    Check::ok("sandbox", found.unwrap_or_else(|why| why))
        .warn_if(is_absent, "environments with a terminal or files need a `wrapper`; see docs/sandbox.md")
}

impl App {
    pub fn doctor(&self) -> Vec<Check> {
        let settings = self.settings("", &Overrides::default());
        let path =
            settings.as_ref().ok().and_then(|it| it.kernels.parse().ok()).unwrap_or_else(KernelPath::best);
        let paths = Vec::from_iter(KernelPath::available().iter().map(ToString::to_string)).join(", ");
        let memory = machine::available_memory() as f64 / GB;
        let config = self.home.config();
        vec![
            Check::ok(
                "processor",
                format!("{path} kernels on {} cores (can run: {paths})", machine::cores()),
            )
            .warn_if(path.to_string() == "plain", "training will be slow; use a processor with AVX2 or NEON")
            .warn_if(path != KernelPath::best(), "remove `kernels` from config.yaml to use the fastest"),
            Check::ok("memory", format!("{memory:.1} GB free")).warn_if(
                memory < QUICKSTART_GB,
                "close other programs; even a small model trains in about 1 GB",
            ),
            check_sandbox(),
            self.check_home(),
            self.check_store(),
            match settings {
                Ok(_) if config.exists() => Check::ok("settings", config.display()),
                Ok(_) => Check::ok("settings", format!("the defaults (there is no {})", config.display())),
                Err(error) => Check::failed("settings", error),
            },
            self.check_hub(),
            self.check_keys(),
        ]
    }

    /// Tries the nearest folder that exists, so that asking creates nothing.
    fn check_home(&self) -> Check {
        let root = self.home.root();
        match tempfile::tempfile_in(root.ancestors().find(|dir| dir.exists()).unwrap_or(root)) {
            Ok(_) => Check::ok("home", root.display()),
            Err(error) => Check {
                cure: Some("set CLOTHO_HOME to a folder that you can write to"),
                ..Check::failed("home", format!("cannot write to {}: {}", root.display(), error.kind()))
            },
        }
    }

    fn check_store(&self) -> Check {
        if !self.home.database().exists() {
            return Check::ok("store", "nothing recorded yet");
        }
        match self.archive().and_then(|mut archive| archive.facets()) {
            Ok(facets) => {
                Check::ok("store", format!("trajectories: {}, in the inbox: {}", facets.total, facets.inbox))
            }
            Err(error) => Check::failed("store", error),
        }
    }

    fn check_keys(&self) -> Check {
        match self.home.key_files().find_map(|file| read_text(&file).err()) {
            Some(error) => Check::failed("keys", error),
            None if self.hub.has_token() => Check::ok("keys", "HF_TOKEN is set"),
            None => Check::ok("keys", "no HF_TOKEN; only gated models need one"),
        }
    }

    fn check_hub(&self) -> Check {
        let cache = self.hub.cache_dir().display();
        if self.hub.is_offline() {
            return Check::ok("hub", format!("offline, as HF_HUB_OFFLINE asks; models come from {cache}"));
        }
        match self.hub.ping() {
            Ok(()) => {
                Check::ok("hub", format!("{} answers; models are kept in {cache}", self.hub.endpoint()))
            }
            Err(error) => Check::ok("hub", error).warn_if(true, "until then, use a cached model or a folder"),
        }
    }
}
