//! Pages that are written to a file, and load nothing.

/// `style` is added to that of every such page.
pub(crate) fn head(title: &str, style: &str) -> String {
    format!(
        r#"<!doctype html>
<meta charset="utf-8">
<meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>{}</title>
<style>
:root {{ color-scheme: light dark; font-family: system-ui, sans-serif; max-width: 60rem; margin: auto }}
{style}
</style>
"#,
        escape(title)
    )
}

/// For text between tags.
pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
