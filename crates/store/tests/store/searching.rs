use jiff::ToSpan;
use proptest::prelude::*;

use super::*;

fn search(bench: &mut Bench, text: &str) -> Vec<i64> {
    bench.ids(Filter { search: Some(text.into()), ..Filter::default() })
}

#[test]
fn words_are_found_in_any_turn_and_any_script() {
    let mut bench = Bench::new();
    bench.ask("u:Deploy the café app | c:terminal");
    assert_eq!(search(&mut bench, "terminal"), [1]);
    bench
        .ask(r#"u:Deploy the café app | c:terminal | t:{"out": "ok\nsegfault"} | a:東京タワーです مرحبا 🎉"#);
    bench.add(Transcript { title: Some("Holiday".into()), ..row("u:the app | a:NOT a café") });
    for found in ["deploy segfault", "DEPL", "\"cafe app\"", "京タ", "مرحبا", "deploy -"] {
        assert_eq!(search(&mut bench, found), [1], "{found}");
    }
    assert_eq!([search(&mut bench, "holiday"), search(&mut bench, "NOT")], [[2], [2]]);
    for missed in ["deploy holiday", "\"app cafe\"", "タ京", "*", "words:deploy", "deploy OR holiday"] {
        assert_eq!(search(&mut bench, missed), [0; 0], "{missed}");
    }
}

#[test]
fn filters_combine_and_pages_run_from_the_latest() {
    let mut bench = Bench::new();
    let start = bench.now;
    for (model, tag) in [("small", "a"), ("large", "a"), ("large", "b'")] {
        let mut exchange = Exchange { tags: vec![tag.into()], ..exchange(&format!("u:{model}{tag} | a:x")) };
        exchange.answers[0].outcome.model = Some(model.into());
        bench.record(&exchange);
        bench.now += 1.hour();
    }
    bench.rate(1, Verdict::Good, person());
    bench.rate(2, Verdict::Bad, judge());
    let mut ids = |filter| bench.ids(serde_json::from_value(filter).unwrap());
    assert_eq!(ids(json!({})), [3, 2, 1]);
    assert_eq!(ids(json!({ "model": "large", "tag": "a" })), [2]);
    assert_eq!(ids(json!({ "tag": "b'", "source": "proxy" })), [3]);
    assert_eq!(["good", "bad", "unrated"].map(|rating| ids(json!({ "rating": rating }))), [[1], [2], [3]]);
    assert_eq!(ids(json!({ "judge": "unrated" })), [3, 1]);
    assert_eq!(ids(json!({ "since": start + 1.minute(), "until": start + 61.minutes() })), [2]);
    let page = bench.store.list(&Filter::default(), 1, 1).unwrap();
    assert_eq!((page.total, page.trajectories[0].id.0), (3, 2));
    let facets = bench.store.facets().unwrap();
    assert_eq!(
        (facets.inbox, facets.models, facets.tags.len()),
        (2, vec!["large".into(), "small".into()], 2)
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn whatever_was_said_can_be_searched_for(text in r#"([-"'*^:(){}+\x00 ]|NEAR|AND| [aé東]{1,5} ){1,8} x"#) {
        let mut bench = Bench::new();
        bench.ask(&format!("u:{text} | a:y"));
        prop_assert_eq!(search(&mut bench, &text), [1]);
    }
}
