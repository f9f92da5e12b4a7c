//! `forget`, and the adapters that had learned from what it erased.

use clotho_core::TrajectoryId;
use serde::Serialize;

use crate::{App, Lineage, Result};

#[derive(Debug, Serialize)]
pub struct Erased {
    pub forgotten: Vec<TrajectoryId>,
    pub adapters: Vec<Affected>,
}

#[derive(Debug, Serialize)]
pub struct Affected {
    pub name: String,
    /// It never saw those trajectories, but began from an adapter that had.
    pub inherited: bool,
    pub live: bool,
}

impl App {
    pub fn forget(&self, ids: &[String]) -> Result<Erased> {
        // Read first, so that nothing can fail between the erasing and its report.
        let (all, live) = (self.adapters()?, self.live().ok().and_then(|live| live.adapter));
        let forgotten = self.archive()?.forget(ids)?;
        let names = Vec::from_iter(forgotten.iter().map(ToString::to_string));
        let saw = |ids: &[String]| ids.iter().any(|id| names.contains(id));
        let affected = all.into_iter().filter_map(|adapter| {
            let Lineage { trajectories, inherited, .. } = adapter.origin?.learned_from;
            (saw(&trajectories) || saw(&inherited)).then(|| Affected {
                inherited: !saw(&trajectories),
                live: live.as_ref() == Some(&adapter.name),
                name: adapter.name,
            })
        });
        Ok(Erased { adapters: affected.collect(), forgotten })
    }
}
