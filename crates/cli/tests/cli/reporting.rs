//! `run report`.

use super::*;

#[test]
fn each_form_has_the_runs_figures_and_keeps_the_users_text_as_text() {
    let desk = Desk::new();
    desk.write("<b>_&|$.jsonl", &rows("yes"));
    let run = desk.run("train grpo <b>_&|$.jsonl --reward exact --config tiny.yaml --steps 25").ok();
    let read = |name: &str| {
        let files = desk.run(&format!("run report --output {name}")).ok()["files"].take();
        (fs::read_to_string(desk.path(name)).unwrap(), files.as_array().unwrap().len())
    };
    let [(html, 1), (markdown, files), (latex, 1)] = ["r.html", "r.md", "r.tex"].map(read) else {
        panic!("more files")
    };
    let [low, high] = ["low", "high"].map(|end| run["after"][end].as_f64().unwrap() * 100.0);
    for text in [&html, &markdown, &latex] {
        let parts = [
            &format!("{low:.1} to {high:.1}"),
            "Success changed by +",
            "Fingerprint",
            "seed 0 alone",
            "kernels",
        ];
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
    assert!(html.contains("&lt;b&gt;_&amp;|$.jsonl") && !html.contains("<b>") && !html.contains("src="));
    assert!(
        markdown.contains(r"\<b\>\_\&\|\$.jsonl")
            && markdown.contains("(r-reward.svg)")
            && desk.path("r-reward.svg").exists()
    );
    assert!(latex.contains(r"\textless{}b\textgreater{}\_\&\textbar{}\$.jsonl"));
    assert_eq!([html.matches("<svg").count(), latex.matches(r"\begin{axis}").count()], [files - 1; 2]);
    desk.run("run report --output r.pdf").fails(2, &[".html, .md or .tex"]);
}
