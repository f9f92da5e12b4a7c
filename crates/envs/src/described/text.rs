//! Checks of a text: the model's answer, or a file that it wrote.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::template::{Fields, Template};
use crate::Rule;
use crate::reward::Reward;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TextCheck {
    Exact(Template),
    Contains(Template),
    Number(Template),
    Regex(Template),
    JsonSchema(Schema),
    WordLimit(usize),
    /// The different sites that it must link to.
    Cites(usize),
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Schema(Arc<(boon::Schemas, boon::SchemaIndex)>);

impl TryFrom<Value> for Schema {
    type Error = String;

    fn try_from(schema: Value) -> Result<Self, String> {
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        let fault = |error| format!("this is not a JSON schema: {error:#}");
        compiler.add_resource("urn:reward", schema).map_err(fault)?;
        let index = compiler.compile("urn:reward", &mut schemas).map_err(fault)?;
        Ok(Self(Arc::new((schemas, index))))
    }
}

impl TextCheck {
    /// The error is the row's: it is the same whatever the text.
    pub fn score(&self, text: &str, fields: &Fields) -> Result<f32, String> {
        let by = |rule, answer: &Template| {
            let answer = Reward::Rule(rule).target(&answer.fill(fields)?).map_err(|flaw| flaw.to_string())?;
            rule.reward(&answer, text).map_err(|error| error.0)
        };
        Ok(match self {
            Self::Exact(answer) => by(Rule::Exact, answer)?,
            Self::Contains(answer) => by(Rule::Contains, answer)?,
            Self::Number(answer) => by(Rule::Number, answer)?,
            Self::Regex(pattern) => {
                let pattern = Regex::new(&pattern.fill_with(fields, |value, _| regex::escape(&value))?);
                pattern.map_err(|error| error.to_string())?.is_match(text.trim()).into()
            }
            Self::JsonSchema(Schema(schema)) => {
                unfenced(text).parse().is_ok_and(|json| schema.0.validate(&json, schema.1).is_ok()).into()
            }
            // Saying nothing is within any limit. Too much earns less by degrees, which shows the way.
            Self::WordLimit(limit) => match text.split_whitespace().count() {
                0 => 0.0,
                words => (*limit as f32 / words as f32).min(1.0),
            },
            Self::Cites(least) => (sites(text) >= *least).into(),
        })
    }
}

fn unfenced(text: &str) -> &str {
    let inside = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| inside.strip_prefix("json").unwrap_or(inside))
}

fn sites(text: &str) -> usize {
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"https?://(?:www\.)?([\w-]+(?:\.[\w-]+)+)").expect("the pattern is valid")
    });
    HashSet::<_>::from_iter(LINK.captures_iter(&text.to_lowercase()).map(|link| link[1].to_owned())).len()
}
