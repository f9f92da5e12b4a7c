//! What an argument that was written as bare text stands for.

use std::cell::OnceCell;

use clotho_core::Tools;
use serde_json::Value;

use super::literal;

/// A schema can refer to itself.
const DEEPEST: usize = 4;

/// Most formats never look at them, so they are parsed on demand.
pub struct Schemas<'a> {
    tools: Option<&'a Tools>,
    parsed: OnceCell<Vec<Value>>,
}

/// JSON Schema's names for the types that an argument may have. With none, it may have any.
#[derive(Default)]
pub struct Types<'a>(Vec<&'a str>);

impl<'a> Schemas<'a> {
    pub fn new(tools: Option<&'a Tools>) -> Self {
        Self { tools, parsed: OnceCell::new() }
    }

    pub fn types(&self, tool: &str, key: &str) -> Types<'_> {
        let tools = self.parsed.get_or_init(|| self.tools.map(Tools::schemas).unwrap_or_default());
        let mut functions = tools.iter().map(|tool| tool.get("function").unwrap_or(tool));
        let mut types = Types::default();
        if let Some(function) = functions.find(|function| function["name"] == tool) {
            types.gather(&function["parameters"]["properties"][key], &function["parameters"], DEEPEST);
        }
        types
    }
}

impl<'a> Types<'a> {
    pub fn is_only_text(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|&name| name == "string")
    }

    /// JSON, or else a Python literal, or else text. Where text is allowed, the others must be too.
    pub fn read(&self, text: &str) -> Value {
        let fits = |value: &Value| {
            !self.0.contains(&"string")
                || (!value.is_string() && self.0.contains(&type_of(value)))
                || (value.is_number() && self.0.contains(&"number"))
        };
        let value = serde_json::from_str(text).ok().or_else(|| literal::read(text));
        value.filter(fits).unwrap_or_else(|| text.into())
    }

    fn gather(&mut self, schema: &'a Value, root: &'a Value, depth: usize) {
        let list = |key| schema.get(key).and_then(Value::as_array).into_iter().flatten();
        self.0.extend(list("type").chain([&schema["type"]]).filter_map(Value::as_str));
        self.0.extend(list("enum").chain(schema.get("const")).map(|value| -> &str { type_of(value) }));
        let referred = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
        if let Some(depth) = depth.checked_sub(1) {
            for part in ["anyOf", "oneOf", "allOf"].into_iter().flat_map(list).chain(referred) {
                self.gather(part, root, depth);
            }
        }
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
