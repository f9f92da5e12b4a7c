//! Environments that are Python classes.

use std::path::Path;

use serde_json::{Map, Value};

use crate::{EnvError, Loaded, Purpose, Services, Source};

pub(crate) fn defaults(_: &Path, _: &Source, _: &dyn Services) -> Result<Map<String, Value>, EnvError> {
    Ok(Map::new())
}

pub(crate) fn load(_: &Path, _: &Source, _: Purpose, _: &dyn Services) -> Result<Loaded, EnvError> {
    Err(EnvError::Invalid("this build runs no Python environments".into()))
}
