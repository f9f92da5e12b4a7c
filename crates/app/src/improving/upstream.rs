//! What to tell a user whose agent talks to another model. Its traffic is never rerouted for them.

use serde::Serialize;

use crate::gate::{Benchmark, Decision, Petition};
use crate::{App, Result};

#[derive(Clone, Debug, Serialize)]
pub struct Upstream {
    #[serde(flatten)]
    pub benchmark: Benchmark,
    /// How to point the agent at the adapter, in sentences.
    pub switch: String,
}

impl App {
    pub(super) fn upstream(&self, petition: &Petition, decision: &Decision) -> Result<Option<Upstream>> {
        let (model, purpose) = match decision.is_refusal() {
            true => (petition.adapter.as_str(), "try the refused adapter all the same"),
            false => ("live", "switch your agent over"),
        };
        let switch = format!(
            "Nothing has been rerouted. To {purpose}, keep the agent's base URL and set its model \
             to `clotho/{model}` (Hermes: `hermes config set model.default clotho/{model}`). Its old model's \
             name switches it back."
        );
        Ok(self.benchmark(petition)?.map(|benchmark| Upstream { benchmark, switch }))
    }
}
