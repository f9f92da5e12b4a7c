use proptest::prelude::*;

use super::*;

const ONE: TrajectoryId = TrajectoryId(1);

#[test]
fn a_session_grows_and_an_older_copy_does_not_shorten_it() {
    let mut bench = Bench::new();
    assert_eq!(bench.add(session("h:1", "u:hi")), Added::New(ONE));
    assert_eq!(bench.only().summary.faults, [Fault::Unanswered]);
    assert_eq!(bench.add(session("h:1", "u:hi | a:one | u:more")), Added::Grown(ONE));
    assert_eq!(
        bench.add(session("h:1", "u:hi | a:one | u:more | a:two | u:end | a:three")),
        Added::Grown(ONE)
    );
    for older in ["u:hi", "u:hi | a:one | u:more", "u:hi | a:one | u:end | a:three"] {
        assert_eq!(bench.add(session("h:1", older)), Added::Known(ONE));
    }
    assert_eq!(bench.lines(), ["u:hi | a:one | u:more | a:two | u:end | a:three"]);
}

#[test]
fn a_copy_with_its_middle_summarised_does_not_replace_the_whole() {
    let (mut bench, whole) = (Bench::new(), "u:hi | a:one | u:2 | a:two | u:3 | c:write | t:ok | a:three");
    bench.add(session("h:1", whole));
    let abridged = "u:hi | a:one | u:2 | c:shortened | t:ok | a:three";
    assert_eq!(bench.add(session("h:1", abridged)), Added::Known(ONE));
    assert_eq!(bench.add(session("h:1", &format!("{abridged} | u:4 | a:four"))), Added::Grown(ONE));
    assert_eq!((bench.lines(), bench.only().branches.len()), (vec![format!("{whole} | u:4 | a:four")], 0));
}

#[test]
fn an_undo_moves_the_line_back_and_keeps_the_branch() {
    let (mut bench, long) = (Bench::new(), "u:hi | a:one | u:oops | a:done");
    bench.add(session("h:1", long));
    let undone = |text| Transcript { abandoned: vec![entries(long)], ..session("h:1", text) };
    assert_eq!(bench.add(undone("u:hi | a:one")), Added::Grown(ONE));
    assert_eq!(bench.add(undone("u:hi | a:one")), Added::Known(ONE));
    assert_eq!(bench.lines(), ["u:hi | a:one"]);
    bench.add(undone("u:hi | a:one | u:better | a:done"));
    assert_eq!(bench.add(session("h:1", long)), Added::Known(ONE));
    assert_eq!(
        (bench.lines(), bench.only().branches.len()),
        (vec!["u:hi | a:one | u:better | a:done".into()], 1)
    );
}

#[test]
fn what_the_proxy_recorded_is_known_from_a_log_or_an_export() {
    let mut bench = Bench::new();
    bench.ask("s:sent | u:go [memory] | c:ls");
    bench.ask(r#"s:sent | u:go | c:ls | t:{"a":"\u00e9"} | a:"#);
    bench.ask(
        r#"s:sent | u:go | c:ls | t:{"a":"\u00e9"} | a: | u:[you said nothing] | a:Here is the whole list."#,
    );
    let before = bench.lines();
    assert_eq!(bench.add(row(&before[0].replace(r#":"\u00e9"#, r#": "é"#))), Added::Known(ONE));
    let logged = r#"s:logged | u:go | c:ls | t:{"a":"\u00e9"} | a:Here is the whole list."#;
    assert_eq!([(); 2].map(|()| bench.add(session("h:1", logged))), [Added::Known(ONE); 2]);
    assert_eq!((bench.lines(), bench.only().branches.len()), (before, 0));
}

#[test]
fn a_session_that_is_watched_and_proxied_at_once_is_one_trajectory() {
    let mut bench = Bench::new();
    bench.add(session("h:1", "u:hi"));
    bench.ask("u:hi | a:one");
    bench.add(session("h:1", "u:hi | a:one | u:more"));
    bench.ask("u:hi | a:one | u:more | a:two");
    bench.add(session("h:1", "u:hi | a:one | u:more | a:two | u:without the proxy | a:three"));
    bench.ask("u:hi | a:one | u:more | a:two | u:without the proxy | a:three | u:back | a:four");
    let trajectory = bench.only();
    assert_eq!((trajectory.turns.len(), trajectory.branches.len(), trajectory.tail.len()), (4, 0, 0));
}

#[test]
fn a_request_that_failed_at_the_proxy_is_known_from_the_log() {
    let mut bench = Bench::new();
    bench.fail("u:hi");
    assert_eq!(bench.add(session("h:1", "u:hi")), Added::Known(ONE));
}

#[test]
fn rows_that_differ_in_anything_that_teaches_are_all_kept() {
    let mut bench = Bench::new();
    let rows = [
        "u:q | a:1 | u:r | a:2",
        "u:q | a:1",
        "s:x | u:q | a:1",
        "u:q | a:<think>so</think>1",
        "u:q | a:2",
        "u:q",
    ];
    assert!(rows.map(|text| bench.add(row(text))).iter().all(|added| matches!(added, Added::New(_))));
    assert!(rows.map(|text| bench.add(row(text))).iter().all(|added| matches!(added, Added::Known(_))));
    assert_eq!(bench.lines(), rows);
}

#[test]
fn two_sessions_with_the_same_words_stay_two() {
    let mut bench = Bench::new();
    bench.ask("u:hi | a:hello");
    assert_eq!(bench.add(session("h:1", "u:hi | a:hello")), Added::Known(ONE));
    assert_eq!(bench.add(session("h:2", "u:hi | a:hello")), Added::New(TrajectoryId(2)));
}

#[test]
fn labels_preferences_and_tools_are_added_once() {
    let mut bench = Bench::new();
    let tools = Tools::new(&[json!({ "type": "function", "function": { "name": "f" } })]);
    let labelled = |worse| Transcript {
        verdict: Some(Verdict::Good),
        rejected: Some(entries(worse)),
        tools: tools.clone(),
        ..row("u:q | a:<think>right</think>4")
    };
    bench.add(row("u:q | a:<think>right</think>4"));
    for worse in ["u:q | a:5", "u:q | a:<think>wrong</think>4"] {
        assert_eq!([(); 2].map(|()| bench.add(labelled(worse))), [Added::Grown(ONE), Added::Known(ONE)]);
    }
    let trajectory = bench.only();
    assert_eq!((trajectory.ratings.len(), trajectory.preferences.len(), &trajectory.tools), (1, 2, &tools));
    assert!(trajectory.preferences.iter().all(|it| it.chosen == trajectory.turns[0].id));
    assert_eq!(bench.store.open_pair(0).unwrap(), None);
}

#[test]
fn a_forgotten_session_comes_back_only_when_asked_for() {
    let mut bench = Bench::new();
    bench.add(session("h:1", "u:hi | a:one"));
    bench.store.forget(&["1".into()]).unwrap();
    let again = || session("h:1", "u:hi | a:one | u:more");
    assert_eq!(bench.store.add(vec![again()], Forgotten::Skip).unwrap(), [Added::Forgotten]);
    assert_eq!(bench.add(again()), Added::New(TrajectoryId(2)));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_session_imported_as_it_grows_is_whole_however_it_repeats_itself(text in "u:[xy]( \\| [ua]:[xy]){0,12}") {
        let (mut bench, parts) = (Bench::new(), Vec::from_iter(text.split(" | ")));
        for length in (1..=parts.len()).chain(1..parts.len()) {
            bench.add(session("h:1", &parts[..length].join(" | ")));
        }
        prop_assert_eq!((bench.lines(), bench.only().branches.len()), (vec![text.clone()], 0));
    }

    #[test]
    fn any_rows_read_back_and_add_nothing_the_second_time(
        rows in prop::collection::btree_set("[uac]:[xy]( \\| [uact]:[xy]){0,5}", 1..8),
        named: bool,
    ) {
        let mut bench = Bench::new();
        let transcript = |text: &String| if named { session(text, text) } else { row(text) };
        rows.iter().for_each(|text| _ = bench.add(transcript(text)));
        let first = bench.all();
        prop_assert!(rows.iter().all(|text| matches!(bench.add(transcript(text)), Added::Known(_))));
        prop_assert_eq!(bench.all(), first);
        prop_assert_eq!(bench.lines(), Vec::from_iter(rows));
    }
}
