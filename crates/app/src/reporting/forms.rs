//! A report as HTML, Markdown or LaTeX. Every text in it is the user's, and is escaped.

use std::path::{Path, PathBuf};

use super::chart::Chart;
use super::{Block, Report};
use crate::html::{escape, head};

const STYLE: &str = "table { border-collapse: collapse }
th, td { padding: .2rem 1.5rem .2rem 0; text-align: left; vertical-align: top; overflow-wrap: anywhere }
th { border-bottom: 1px solid }
figure { display: inline-block; margin: .5rem 1rem .5rem 0 }
svg text { fill: currentColor }
svg line { stroke: #8884 }
svg polyline { stroke: #37d; stroke-width: 1.5 }
svg circle { fill: #37d }";
/// TeX runs out of memory on long curves.
const MOST_POINTS: usize = 500;

pub(super) fn html(Report { title, sections }: &Report) -> String {
    let block = |block: &Block| match block {
        Block::Text(text) => format!("<p>{}</p>\n", escape(text)),
        Block::Table(rows) => {
            let row = |(nth, cells): (usize, &Vec<String>)| {
                let tag = if nth == 0 { "th" } else { "td" };
                format!("<tr>{}</tr>\n", joined(cells, "", |cell| format!("<{tag}>{}</{tag}>", escape(cell))))
            };
            format!("<table>\n{}</table>\n", String::from_iter(rows.iter().enumerate().map(row)))
        }
        Block::Curves(charts) => joined(charts, "", |Chart { title, svg, .. }| {
            format!("<figure><figcaption>{title}, by step</figcaption>{svg}</figure>\n")
        }),
    };
    let body = joined(sections, "", |(heading, blocks)| {
        format!("<h2>{heading}</h2>\n{}", joined(blocks, "", block))
    });
    format!("{}<h1>{}</h1>\n{body}", head(title, STYLE), escape(title))
}

/// The file at `path`, and a picture beside it for each curve.
pub(super) fn markdown(Report { title, sections }: &Report, path: &Path) -> Vec<(PathBuf, String)> {
    let plain = |text: &String| {
        let escaped = |c: char| match c {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '#' | '&' | '~' | '$' => format!("\\{c}"),
            _ if c.is_control() => " ".into(),
            _ => c.into(),
        };
        String::from_iter(text.chars().map(escaped))
    };
    let picture = |chart: &Chart| {
        let name =
            format!("{}-{}.svg", path.file_stem().unwrap_or_default().display(), chart.title.to_lowercase());
        name.replace(|c: char| !c.is_alphanumeric() && !"._".contains(c), "-")
    };
    let block = |block: &Block| match block {
        Block::Text(text) => plain(text),
        Block::Table(rows) => {
            let mut lines =
                Vec::from_iter(rows.iter().map(|cells| format!("| {} |", joined(cells, " | ", plain))));
            lines.insert(1, format!("|{}", "---|".repeat(rows[0].len())));
            lines.join("\n")
        }
        Block::Curves(charts) => {
            joined(charts, "\n\n", |it| format!("{0}, by step:\n\n![{0}]({1})", it.title, picture(it)))
        }
    };
    let body = joined(sections, "\n\n", |(heading, blocks)| {
        format!("## {heading}\n\n{}", joined(blocks, "\n\n", block))
    });
    let charts = sections.iter().flat_map(|(_, blocks)| blocks).flat_map(|block| match block {
        Block::Curves(charts) => &charts[..],
        _ => &[],
    });
    // The drawing is black, and a reader's page may be too.
    let on_white = |svg: &str| svg.replacen("<svg ", r#"<svg style="background: white" "#, 1);
    let pictures = charts.map(|chart| (path.with_file_name(picture(chart)), on_white(&chart.svg)));
    [(path.to_owned(), format!("# {}\n\n{body}\n", plain(title)))].into_iter().chain(pictures).collect()
}

/// A whole document, whose tables and plots can be lifted into a paper.
pub(super) fn latex(Report { title, sections }: &Report) -> String {
    let block = |block: &Block| match block {
        Block::Text(text) => tex(text),
        Block::Table(rows) => {
            let columns = match rows[0].len() {
                2 => r"l>{\raggedright\arraybackslash}p{.62\linewidth}".into(),
                3 => r"ll>{\raggedright\arraybackslash}p{.46\linewidth}".into(),
                n => format!("l{}", "r".repeat(n - 1)),
            };
            let row = |cells: &Vec<String>| format!("{} \\\\\n", joined(cells, " & ", |cell| tex(cell)));
            let (header, body) = (row(&rows[0]), joined(&rows[1..], "", row));
            format!(
                "\\begin{{longtable}}{{{columns}}}\n\\toprule\n{header}\\midrule\n{body}\\bottomrule\n\\end{{longtable}}"
            )
        }
        Block::Curves(charts) => format!("\\begin{{center}}\n{}\\end{{center}}", joined(charts, "", plot)),
    };
    let body = joined(sections, "\n\n", |(heading, blocks)| {
        format!("\\section*{{{heading}}}\n\n{}", joined(blocks, "\n\n", block))
    });
    format!(
        "\\documentclass{{article}}\n\\usepackage[margin=1in]{{geometry}}\n\\usepackage{{array,booktabs,longtable,pgfplots}}\n\
         \\pgfplotsset{{compat=1.16}}\n\\title{{{}}}\n\\author{{}}\n\\date{{}}\n\\begin{{document}}\n\\maketitle\n\n{body}\n\n\\end{{document}}\n",
        tex(title)
    )
}

fn plot(Chart { title, points, .. }: &Chart) -> String {
    let stride = points.len().div_ceil(MOST_POINTS);
    let shown = Vec::from_iter(points.iter().step_by(stride));
    // A step without the figure is a gap, as on the page.
    let stretches = Vec::from_iter(shown.chunk_by(|a, b| stride > 1 || b.0 == a.0 + 1));
    let lines = joined(&stretches, "", |stretch| {
        let mark = if stretch.len() == 1 { "*, mark size=1pt" } else { "none" };
        let points = joined(stretch, " ", |(step, value)| format!("({step},{value:.4e})"));
        format!("\\addplot[blue, mark={mark}] coordinates {{{points}}};\n")
    });
    format!(
        "\\begin{{tikzpicture}}\n\\begin{{axis}}[width=.46\\linewidth, height=4.5cm, xlabel=Step, title={{{title}}}]\n\
         {lines}\\end{{axis}}\n\\end{{tikzpicture}}\n"
    )
}

fn tex(text: &str) -> String {
    let escaped = |c: char| match c {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{c}"),
        '\\' => r"\textbackslash{}".into(),
        '~' => r"\textasciitilde{}".into(),
        '^' => r"\textasciicircum{}".into(),
        '<' => r"\textless{}".into(),
        '>' => r"\textgreater{}".into(),
        '|' => r"\textbar{}".into(),
        '/' => r"/\allowbreak{}".into(),
        // After the end of a row, `[` and `*` would be read as its options. Two hyphens would be a dash.
        '[' | '*' | '-' => format!("{{{c}}}"),
        _ if c.is_control() => " ".into(),
        _ => c.into(),
    };
    text.chars().map(escaped).collect()
}

fn joined<T>(all: &[T], between: &str, write: impl Fn(&T) -> String) -> String {
    Vec::from_iter(all.iter().map(write)).join(between)
}
