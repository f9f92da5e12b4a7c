use clotho_core::Verdict::{Bad, Good};

use super::*;

fn inbox(bench: &mut Bench) -> Vec<i64> {
    bench.ids(Filter { inbox: true, ..Filter::default() })
}

#[test]
fn a_person_outranks_a_later_judge_until_they_undo() {
    let mut bench = Bench::new();
    let turn = bench.ask("u:hi | a:one");
    let rating = bench.rate(1, Good, person());
    bench.rate(turn, Bad, judge());
    let trajectory = bench.only();
    assert_eq!((trajectory.summary.rating, trajectory.summary.judge), (Some(Good), Some(Bad)));
    assert_eq!((trajectory.standing()[&turn], inbox(&mut bench)), (&rating, vec![]));
    bench.store.unrate(rating.id).unwrap();
    assert_eq!((bench.only().summary.rating, inbox(&mut bench)), (Some(Bad), vec![1]));
    assert!(matches!(bench.store.unrate(rating.id), Err(StoreError::Missing(_))));
}

#[test]
fn a_rating_covers_neither_later_turns_nor_a_retry() {
    let mut bench = Bench::new();
    let first = bench.ask("u:hi | a:one");
    bench.rate(1, Good, person());
    let second = bench.ask("u:hi | a:one | u:more | a:two");
    assert_eq!(Vec::from_iter(bench.only().standing().into_keys()), [first]);
    assert_eq!(inbox(&mut bench), [1]);
    bench.rate(second, Bad, person());
    assert_eq!(bench.only().summary.rating, Some(Bad));
    bench.ask("u:hi | a:one | u:more | a:three");
    assert_eq!((bench.only().summary.rating, inbox(&mut bench)), (Some(Good), vec![1]));
}

#[test]
fn the_deepest_rated_turn_speaks_for_the_line_in_any_order() {
    for rater in [person, judge] {
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let mut bench = Bench::new();
            let [first, last] = ["u:hi | a:one", "u:hi | a:one | u:more | a:two"].map(|text| bench.ask(text));
            let ratings = [(first.to_string(), Good), (last.to_string(), Bad), ("1".into(), Good)];
            for (id, verdict) in order.map(|at| ratings[at].clone()) {
                bench.rate(id, verdict, rater());
            }
            let summary = bench.only().summary;
            assert_eq!((summary.rating, summary.judge), (Some(Bad), (rater() == judge()).then_some(Bad)));
        }
    }
}

#[test]
fn a_failed_reply_is_never_good() {
    let mut bench = Bench::new();
    let turn = bench.fail("u:hi");
    bench.rate(turn, Good, person());
    bench.rate(1, Good, person());
    assert_eq!((bench.only().summary.rating, bench.only().standing().len()), (None, 0));
}

#[test]
fn a_completion_id_names_a_turn_only_while_it_names_one() {
    let mut bench = Bench::new();
    let ask = |bench: &mut Bench, text| {
        let mut exchange = exchange(text);
        exchange.answers[0].outcome.completion_id = Some("chatcmpl-1".into());
        bench.record(&exchange)
    };
    let turn = ask(&mut bench, "u:hi | a:one");
    assert_eq!(bench.rate("chatcmpl-1", Good, person()).turn, turn);
    ask(&mut bench, "u:other | a:two");
    assert!(bench.store.trajectory("chatcmpl-1").unwrap_err().to_string().contains("x-clotho-turn"));
    assert!(matches!(bench.store.trajectory("1 OR 1=1"), Err(StoreError::Missing(_))));
}

#[test]
fn a_retry_with_a_different_reply_makes_a_pair_to_decide() {
    let mut bench = Bench::new();
    let [one, _, two] = ["u:hi | a:one", "u:hi | a:one", "u:hi | a:two"].map(|text| bench.ask(text));
    let pair = bench.store.open_pair(0).unwrap().unwrap();
    assert_eq!((pair.turns.contains(&two), bench.store.open_pair(1).unwrap()), (true, None));
    assert!(bench.store.choose(pair.id, Some(one), &person()).is_err());
    bench.store.choose(pair.id, Some(two), &person()).unwrap();
    assert_eq!((bench.only().preferences[0].chosen, bench.store.open_pair(0).unwrap()), (two, None));
    bench.store.choose(pair.id, None, &person()).unwrap();
    assert_eq!((bench.only().preferences.len(), bench.store.open_pair(0).unwrap()), (0, None));
    bench.store.unchoose(pair.id).unwrap();
    assert_eq!(bench.store.open_pair(0).unwrap(), Some(pair));
}

#[test]
fn a_judge_that_blames_one_turn_is_compared_with_a_rating_of_the_whole() {
    let mut bench = Bench::new();
    let turns = bench.converse("u:hi | a:one | u:more | a:two");
    bench.rate(turns[0], Bad, judge());
    bench.rate(1, Good, person());
    assert_eq!(
        bench.store.agreement().unwrap(),
        [Agreement { judge: "rules".into(), harsh: 1, ..Agreement::default() }]
    );
}

#[test]
fn agreement_counts_the_turns_that_both_have_rated() {
    let mut bench = Bench::new();
    let verdicts = [(Good, Good), (Good, Good), (Bad, Bad), (Good, Bad), (Good, Bad), (Good, Bad)];
    for (index, (judged, felt)) in verdicts.into_iter().enumerate() {
        let turn = bench.ask(&format!("u:{index} | a:x"));
        bench.rate(turn, judged, judge());
        bench.rate(turn, Good, person());
        bench.rate(turn, felt, person());
    }
    bench.ask("u:unrated | a:x");
    let expected = Agreement { judge: "rules".into(), both_good: 2, both_bad: 1, lenient: 3, harsh: 0 };
    assert_eq!(bench.store.agreement().unwrap(), [expected]);
    assert_eq!(bench.store.unjudged(&Filter::default(), "rules").unwrap(), [TrajectoryId(7)]);
    assert_eq!(bench.store.unjudged(&Filter::default(), "another").unwrap().len(), 7);
}
