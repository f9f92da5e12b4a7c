//! Markdown from models, tools and strangers, as HTML that can neither run nor load anything.
//!
//! The only attribute that carries their text is the `href` of a web or mail link.

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd, html};

/// Bytes. Anything longer is a pasted file, which the page shows as it is, a portion at a time.
const LONGEST: usize = 50_000;

/// Quotes, lists and emphases inside one another. More is a row of `>` or `*`, and not Markdown.
const DEEPEST: usize = 24;

/// `None` if the text is better shown as it is.
pub fn render(text: &str) -> Option<String> {
    if text.len() > LONGEST {
        return None;
    }
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let parser = Parser::new_ext(text, options);
    // A definition such as `[note]: anything` is drawn as nothing, and a rater must see it all.
    let mut definitions =
        Vec::from_iter(parser.reference_definitions().iter().map(|(_, it)| it.span.clone()));
    definitions.sort_by_key(|span| span.start);
    let mut events = Vec::new();
    // For each open tag, what ends it.
    let mut endings = Vec::new();
    for event in parser {
        match event {
            Event::Start(tag) => {
                let in_link = endings.contains(&Event::End(TagEnd::Link));
                let (start, end) = tame(tag, in_link);
                events.extend(start);
                endings.push(end);
            }
            Event::End(_) => events.extend(endings.pop()),
            Event::Html(raw) | Event::InlineHtml(raw) => events.push(Event::Text(raw)),
            Event::TaskListMarker(done) => events.push(Event::Text(if done { "☑ " } else { "☐ " }.into())),
            // In a chat, a new line is meant as one.
            Event::SoftBreak => events.push(Event::HardBreak),
            other => events.push(other),
        }
        if endings.len() > DEEPEST {
            return None;
        }
    }
    for span in definitions {
        events.extend([
            Event::Start(Tag::Paragraph),
            Event::Text(text[span].into()),
            Event::End(TagEnd::Paragraph),
        ]);
    }
    let mut rendered = String::new();
    html::push_html(&mut rendered, events.into_iter());
    Some(rendered)
}

/// What starts and what ends a harmless form of the tag.
fn tame(tag: Tag<'_>, in_link: bool) -> (Vec<Event<'_>>, Event<'_>) {
    let keep = |tag: Tag<'static>| (vec![Event::Start(tag.clone())], Event::End(tag.to_end()));
    match tag {
        Tag::HtmlBlock => (vec![Event::Html(r#"<p class="raw">"#.into())], Event::Html("</p>".into())),
        // A language would become a class, and an alignment a style.
        Tag::CodeBlock(_) => keep(Tag::CodeBlock(CodeBlockKind::Indented)),
        Tag::Table(_) => keep(Tag::Table(Vec::new())),
        Tag::Link { link_type: LinkType::Email, dest_url, .. } => {
            link(&format!("mailto:{dest_url}"), in_link)
        }
        Tag::Link { dest_url, .. } => link(&dest_url, in_link),
        // Loading a picture would tell its host what is being read.
        Tag::Image { dest_url, .. } => {
            let (mut start, end) = link(&dest_url, in_link);
            start.push(Event::Text("image: ".into()));
            (start, end)
        }
        other => keep(other.into_static()),
    }
}

/// An address that is not to be followed is written out after the link's text.
fn link(address: &str, in_link: bool) -> (Vec<Event<'static>>, Event<'static>) {
    let lower = address.to_ascii_lowercase();
    if in_link || !["http://", "https://", "mailto:"].iter().any(|scheme| lower.starts_with(scheme)) {
        return (Vec::new(), Event::Text(format!(" ({address})").into()));
    }
    let dest_url = address.to_owned().into();
    let tag = Tag::Link { link_type: LinkType::Inline, dest_url, title: "".into(), id: "".into() };
    (vec![Event::Start(tag)], Event::End(TagEnd::Link))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn html(text: &str) -> String {
        render(text).unwrap().replace('\n', "")
    }

    #[test]
    fn ordinary_markdown_is_drawn() {
        assert_eq!(html("**a** `<b>`\nc"), "<p><strong>a</strong> <code>&lt;b&gt;</code><br />c</p>");
        assert_eq!(html("```rust\tbar\nlet a;\n```"), "<pre><code>let a;</code></pre>");
        assert_eq!(html("- [x] done"), "<ul><li>☑ done</li></ul>");
        assert!(html("|a|\n|-:|\n|1|").contains("<td>1</td>"));
    }

    #[test]
    fn raw_html_is_text() {
        assert_eq!(html("<script>go()</script>"), r#"<p class="raw">&lt;script&gt;go()&lt;/script&gt;</p>"#);
        assert_eq!(html("a Vec<T> <!-- b -->"), "<p>a Vec&lt;T&gt; &lt;!-- b --&gt;</p>");
    }

    #[test]
    fn only_web_and_mail_links_can_be_followed() {
        assert_eq!(html("[a](HTTPS://b.test)"), r#"<p><a href="HTTPS://b.test">a</a></p>"#);
        assert_eq!(html("<a@b.test>"), r#"<p><a href="mailto:a@b.test">a@b.test</a></p>"#);
        assert_eq!(html("[a](java&#115;cript:go)"), "<p>a (javascript:go)</p>");
        assert_eq!(html("[a](//b.test) [c](src/d.rs)"), "<p>a (//b.test) c (src/d.rs)</p>");
    }

    #[test]
    fn a_picture_is_a_link_and_is_not_loaded() {
        assert_eq!(html("![a](http://b.test/c)"), r#"<p><a href="http://b.test/c">image: a</a></p>"#);
        assert_eq!(
            html("[![a](http://b.test)](http://c.test)"),
            r#"<p><a href="http://c.test">image: a (http://b.test)</a></p>"#
        );
    }

    #[test]
    fn a_line_that_looks_like_a_definition_is_not_hidden() {
        assert_eq!(html("Done.\n\n[error]: timeout"), "<p>Done.</p><p>[error]: timeout</p>");
    }

    #[test]
    fn a_pasted_file_or_a_row_of_marks_is_left_as_it_is() {
        assert_eq!(render(&"a".repeat(LONGEST + 1)), None);
        assert_eq!(render(&">".repeat(100)), None);
    }

    const PIECES: &[&str] = &[
        "<script>",
        "<img src=x onerror=go()>",
        "<!--",
        "<",
        ">",
        "\"",
        "'",
        "&quot;",
        "&#60;",
        "\\",
        "[",
        "]",
        "![",
        "](",
        ")",
        "[a]: ",
        "[a]",
        "javascript:",
        "data:",
        "http://a.test/",
        "a@b.test",
        "```",
        "`",
        "*",
        "~~",
        "# ",
        "- ",
        "- [ ] ",
        "7. ",
        "> ",
        "|a|b|\n|:-|-:|\n",
        "{#id .class}",
        " ",
        "\t",
        "\n",
        "\n\n",
        "a",
        "é",
    ];

    fn is_harmless(tag: &str) -> bool {
        const PLAIN: &str = "p,p class=\"raw\",br /,hr /,h1,h2,h3,h4,h5,h6,em,strong,del,code,pre,blockquote,ul,ol,li,\
                             table,thead,tbody,tr,th,td,a";
        let value = |start: &str| tag.strip_prefix(start)?.strip_suffix('"').filter(|it| !it.contains('"'));
        PLAIN.split(',').any(|plain| plain == tag.trim_start_matches('/'))
            || ["a href=\"http://", "a href=\"mailto:", "ol start=\""]
                .iter()
                .any(|start| value(start).is_some())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(0),
            ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_is_written_yields_only_harmless_tags(
            pieces in prop::collection::vec(prop::sample::select(PIECES), 0..24),
        ) {
            let rendered = render(&pieces.concat()).unwrap_or_default();
            for opened in rendered.split('<').skip(1) {
                prop_assert!(opened.split_once('>').is_some_and(|(tag, _)| is_harmless(tag)), "{rendered}");
            }
        }

        #[test]
        fn code_comes_back_exactly(code in "[ -_a-~é]{1,60}") {
            let escaped = code.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            prop_assert_eq!(html(&format!("```\n{code}\n```")), format!("<pre><code>{escaped}</code></pre>"));
        }
    }
}
