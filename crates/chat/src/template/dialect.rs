//! Where MiniJinja must be taught the Jinja that transformers speaks.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};

use super::{json, python};

/// The argument of `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

pub fn compile<'a>(
    sources: impl Iterator<Item = (&'static str, &'a str)>,
) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(python::call_method);
    environment.set_formatter(|out, _, value| Ok(out.write_str(&python::str(value))?));
    environment.add_filter("string", python::str);
    environment.add_filter("tojson", json::tojson);
    environment.add_test("sequence", is_sequence);
    environment.add_test("iterable", is_iterable);
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    for (name, source) in sources {
        // Jinja reads any line ending in its source as `\n`.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        environment.add_template_owned(name, rename_generation_tags(&source))?;
    }
    Ok(environment)
}

/// `{% generation %}` marks the assistant's text for masking. To the output it is just a scope,
/// as `{% with %}` is.
fn rename_generation_tags(source: &str) -> String {
    let rename = |piece: &str| {
        let tag = piece.split_once("%}").map_or("", |(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            "generation" | "endgeneration" => piece.replacen("generation", "with", 1),
            _ => piece.to_owned(),
        }
    };
    source.split_inclusive("{%").map(rename).collect()
}

/// In Jinja, whatever has a length and can be indexed.
fn is_sequence(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Undefined | ValueKind::String | ValueKind::Seq | ValueKind::Map)
}

fn is_iterable(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn raise_exception(message: &Value) -> Result<Value, Error> {
    Err(Error::from(ErrorKind::InvalidOperation).with_source(Refusal(python::str(message))))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    jiff::fmt::strtime::format(format, &jiff::Zoned::now())
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}
