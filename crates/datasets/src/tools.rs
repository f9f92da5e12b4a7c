//! Tool schemas, which files give in OpenAI's wrapping or bare.

use std::path::Path;

use clotho_core::Tools;
use serde_json::{Value, json};

use crate::row::unfold;
use crate::{Column, Flaw, Problem, ReadError, Rows};

const COLUMNS: [Column; 6] = [
    Column::optional("tools", &["functions"]),
    Column::optional("type", &[]),
    Column::optional("function", &[]),
    Column::optional("name", &[]),
    Column::optional("description", &[]),
    Column::optional("parameters", &["input_schema"]),
];

/// A file of schemas, or of objects that have them under `tools`, as a request does. One broken
/// schema refuses the file, since a part of the tools would pass for all of them.
pub fn read_tools(path: &Path) -> Result<Tools, ReadError> {
    let refuse = |problem| ReadError { file: path.display().to_string(), problem };
    let mut all = Vec::new();
    for row in Rows::open(path, &COLUMNS)? {
        let (line, found) = match row? {
            Ok(mut row) => (row.place.line, schemas(row.fields.remove("tools").unwrap_or(row.fields.into()))),
            Err(bad) => (bad.place.line, Err(bad.flaw)),
        };
        all.extend(found.map_err(|flaw| refuse(Problem::Tool { line, flaw }))?);
    }
    Tools::new(&all).ok_or_else(|| refuse(Problem::NoTools))
}

/// One schema or a list of them, in OpenAI's form.
pub fn schemas(value: Value) -> Result<Vec<Value>, Flaw> {
    match unfold(value) {
        Value::Array(tools) => tools.into_iter().map(wrapped).collect(),
        Value::String(text) if text.trim().is_empty() => Ok(Vec::new()),
        tool => Ok(vec![wrapped(tool)?]),
    }
}

fn wrapped(tool: Value) -> Result<Value, Flaw> {
    let mut tool = unfold(tool);
    // A provider's own tool, such as its web search, has no schema.
    if tool["type"].as_str().is_some_and(|kind| !kind.trim().eq_ignore_ascii_case("function")) {
        return Ok(tool);
    }
    let function = tool.get_mut("function").map(Value::take).map_or(tool, unfold);
    let (true, Value::Object(mut function)) = (function["name"].is_string(), function) else {
        let cure = r#"write each tool as {"name": ..., "description": ..., "parameters": ...}"#;
        return Err(Flaw::new("a tool has no name", cure));
    };
    function.retain(|key, value| key != "type" && !value.is_null());
    if let Some(parameters) = function.shift_remove("input_schema") {
        function.insert("parameters".into(), parameters);
    }
    if let Some(parameters) = function.get_mut("parameters") {
        *parameters = unfold(parameters.take());
    }
    Ok(json!({ "type": "function", "function": function }))
}
