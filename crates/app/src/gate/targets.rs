//! vLLM and SGLang servers that follow the gate.
//!
//! An adapter is loaded under its own name, and not over the last one: vLLM's prefix cache goes by the
//! name, and would answer from the old weights.

use clotho_remote::ServerType;
use clotho_remote::adapters::{AdapterHost, LoadError};
use serde::{Deserialize, Serialize};

use super::Live;
use super::settings::Rules;
use crate::{App, AppError, Event, Overrides, Result};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Target {
    server_type: ServerType,
    base_url: String,
    key_env: Option<String>,
    /// Where the server sees our `adapters` folder, if not where we do.
    adapters: Option<String>,
}

impl App {
    /// Loads the live adapter into every target, as a promotion does. It is for a server that has restarted.
    pub fn deploy(&self) -> Result<Live> {
        let (live, targets) = (self.live()?, Rules::read(self, &Overrides::default())?.targets);
        if targets.is_empty() {
            return Err(AppError::Input(
                "config.yaml has no `targets` under `gate:`; see docs/gate.md".into(),
            ));
        }
        let failures = self.load_into(&targets, &live, None);
        if failures.is_empty() { Ok(live) } else { Err(AppError::Failed(failures.join("\n"))) }
    }

    /// The decision stands whatever a target says. `withdrawn` is unloaded first.
    pub(super) fn tell_targets(&self, targets: &[Target], live: &Live, withdrawn: Option<&str>) {
        for failure in self.load_into(targets, live, withdrawn) {
            self.warn(format!("{failure}. Then run `clotho adapter deploy`"));
        }
    }

    fn load_into(&self, targets: &[Target], live: &Live, withdrawn: Option<&str>) -> Vec<String> {
        let one = |Target { server_type, base_url, key_env, adapters }: &Target| {
            let key = key_env.as_ref().and_then(|name| self.key(name));
            let host = AdapterHost {
                server_type: *server_type,
                base_url,
                key: key.as_deref(),
                interrupt: &self.interrupt,
            };
            let folder = adapters.clone().unwrap_or(self.home.adapters().display().to_string());
            let change = || -> Result<(), LoadError> {
                withdrawn.iter().try_for_each(|name| host.unload(name))?;
                live.adapter.iter().try_for_each(|name| host.load(name, &format!("{folder}/{name}")))
            };
            let (at, model) = (clotho_remote::origin(base_url).unwrap_or("a target".into()), live.model());
            match change() {
                Ok(()) => self.tell(Event::Notice(&format!("{at} has the live model, as `{model}`"))),
                Err(error) => return Some(format!("{at} has not followed to `{model}`: {error}")),
            }
            None
        };
        targets.iter().filter_map(one).collect()
    }
}
