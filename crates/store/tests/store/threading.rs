use jiff::ToSpan;
use proptest::prelude::*;

use super::*;

#[test]
fn requests_that_resend_their_history_are_one_trajectory() {
    let (mut bench, text) =
        (Bench::new(), "s:be kind | u:go | c:ls | t:a b | c:cat | t:x | a:done | u:thanks | a:sure");
    let ids = bench.converse(text);
    let trajectory = bench.only();
    assert_eq!((spell(&trajectory).as_str(), trajectory.branches.len()), (text, 0));
    assert_eq!(Vec::from_iter(trajectory.turns.iter().map(|turn| turn.id)), ids);
    assert_eq!((trajectory.summary.title.as_str(), trajectory.summary.tool_call_count), ("go", 2));
}

#[test]
fn a_history_may_come_back_respelled() {
    let mut bench = Bench::new();
    let mut first = exchange("s:it is 9:00 | u:go | c:ls");
    first.answers[0].message.content = "<think>hm</think>\n Looking. \n".into();
    first.answers[0].message.reasoning = Some("why not".into());
    bench.record(&first);
    let mut second = exchange("s:it is 9:01 | u:go | c:ls | t:a | a:done");
    second.messages[2].content = "Looking.".into();
    second.messages[2].tool_calls[0].arguments = json!({ "a": 1, "b": 2 });
    second.messages[2].tool_calls[0].id = "their own".into();
    second.messages[3].tool_call_id = Some("their own".into());
    bench.record(&second);

    let trajectory = bench.only();
    assert_eq!(trajectory.system.as_deref(), Some("it is 9:01"));
    assert_eq!(trajectory.context(trajectory.turns[0].id), first.messages);
    assert_eq!(trajectory.turns[0].reply, first.answers[0].message);
    assert_eq!(
        (trajectory.turns.len(), trajectory.branches.len(), trajectory.summary.faults.len()),
        (2, 0, 0)
    );
}

#[test]
fn a_pruned_summarised_or_decorated_history_still_joins() {
    let mut bench = Bench::new();
    bench.ask("u:go [recalled: likes tea] | a:ok");
    bench.ask("u:go | a:ok | u:list | c:ls");
    bench.ask("u:go | a:ok | u:list | c:ls | t:a long listing | c:cat");
    bench.ask("u:go | a:ok | u:list | c:ls | t:[pruned] | c:cat | t:x | a:done");
    bench.ask("u:[summary] | c:cat | t:x | a:done | u:more | a:fine");
    bench.ask("u:[summary] | c:cat | t:x | a:done | u:more | a:fine | u:bye | a:bye");
    assert_eq!(
        bench.lines(),
        [
            "u:go [recalled: likes tea] | a:ok | u:list | c:ls | t:a long listing | c:cat | t:x | a:done | u:more | \
          a:fine | u:bye | a:bye"
        ]
    );
}

#[test]
fn a_short_reply_in_common_does_not_join_strangers() {
    let mut bench = Bench::new();
    bench.ask("u:delete it | a:OK");
    bench.ask("u:sing a song | a:OK | u:well? | a:la la");
    assert_eq!(bench.lines(), ["u:delete it | a:OK", "u:sing a song | a:OK | u:well? | a:la la"]);
}

#[test]
fn a_history_with_other_words_in_it_is_not_swallowed() {
    let mut bench = Bench::new();
    bench.converse("u:it costs 5 | a:Noted | u:be brief | a:Sure");
    bench.ask("u:Is Paris in France? Say yes | a:Yes");
    let others = [
        "u:it costs 9 | a:Noted | u:be brief | a:Sure | u:price? | a:9",
        "u:refund it | a:Confirm? | u:yes | a:Yes | u:thanks | a:done",
    ];
    others.iter().for_each(|text| _ = bench.ask(text));
    assert_eq!(bench.lines()[2..], others);
}

#[test]
fn a_review_in_the_background_stays_off_the_line() {
    let (mut bench, seen) = (Bench::new(), "u:go | c:ls | t:a | a:done");
    let review = format!("{seen} | u:Review the conversation above and update two things: … | c:memory");
    bench.converse(seen);
    bench.ask(&review);
    assert_eq!(bench.lines(), [seen]);
    let more = format!("{seen} | u:more | a:fine");
    bench.ask(&more);
    bench.ask(&format!("{review} | t:saved | a:Nothing else to save."));
    assert_eq!((bench.lines(), bench.only().branches.len()), (vec![more], 2));
}

#[test]
fn a_task_that_is_run_again_does_not_demote_the_first_run() {
    let (mut bench, run) = (Bench::new(), "u:task | c:ls | t:a | a:done");
    bench.converse(run);
    bench.converse(run);
    let liked = bench.ask("u:short | a:one");
    bench.rate(liked, Verdict::Good, person());
    bench.ask("u:short | a:two");
    assert_eq!(bench.lines(), [run, run, "u:short | a:one"]);
}

#[test]
fn a_branch_that_goes_on_takes_its_ids_ratings_and_words_with_it() {
    let (mut bench, start) = (Bench::new(), "u:hi | a:hello | u:q");
    bench.ask("u:hi | a:hello");
    let [leaves, stays] = ["a:leaves", "a:stays"].map(|reply| bench.ask(&format!("{start} | {reply}")));
    let pair = bench.store.open_pair(0).unwrap().unwrap();
    bench.store.choose(pair.id, Some(leaves), &person()).unwrap();
    bench.ask(&format!("{start} | a:leaves | u:on | a:private"));
    bench.rate(leaves, Verdict::Bad, person());
    bench.ask("u:hi | a:hello | u:rewound | a:so");
    let search =
        |bench: &mut Bench| bench.ids(Filter { search: Some("private".into()), ..Filter::default() });
    assert_eq!(search(&mut bench), [1]);
    let whole = format!("{start} | a:leaves | u:on | a:private | u:end | a:bye");
    bench.ask(&whole);

    let [old, new] = [stays, leaves].map(|turn| bench.store.trajectory(&turn.to_string()).unwrap());
    assert_eq!([spell(&old), spell(&new)], ["u:hi | a:hello | u:rewound | a:so".into(), whole]);
    assert_eq!((old.ratings.len(), new.summary.rating, search(&mut bench)), (0, Some(Verdict::Bad), vec![2]));
    let Preference { chosen, rejected, .. } = old.preferences[0];
    assert_eq!((old.turn(chosen).unwrap().reply.content.as_str(), rejected), ("leaves", stays));
}

#[test]
fn retries_and_rewinds_are_branches() {
    let mut bench = Bench::new();
    bench.ask("u:hi | a:one");
    bench.converse("u:hi | a:two | u:left | a:three | u:on | a:four");
    bench.now += 24.hours();
    bench.ask("u:hi | a:two | u:right | a:five");
    let trajectory = bench.only();
    assert_eq!(spell(&trajectory), "u:hi | a:two | u:right | a:five");
    assert_eq!(
        Vec::from_iter(trajectory.branches.iter().map(|it| &it.reply.content)),
        ["one", "three", "four"]
    );
}

#[test]
fn the_same_opening_is_new_later_under_another_prompt_or_once_the_first_has_gone_on() {
    let mut bench = Bench::new();
    bench.converse("u:hi | a:hello | u:first | a:1");
    bench.ask("u:hi | a:hello");
    bench.now += 11.minutes();
    bench.converse("u:hi | a:hello | u:first | a:2");
    bench.ask("s:A | u:name? | a:A");
    bench.ask("s:B | u:name? | a:B");
    assert_eq!(
        bench.lines()[..3],
        ["u:hi | a:hello | u:first | a:1", "u:hi | a:hello", "u:hi | a:hello | u:first | a:2"]
    );
    assert_eq!(bench.lines().len(), 5);
}

#[test]
fn tags_and_system_prompts_keep_equal_conversations_apart() {
    for callers in [[("a", "one"), ("b", "one")], [("a", "one"), ("a", "two")]] {
        let mut bench = Bench::new();
        let text =
            |(tag, system), rest: &str| format!("s:{system} | u:hi | a:hello{}", rest.replace('?', tag));
        for rest in ["", " | u:I am ? | a:so"] {
            for caller in callers {
                bench.record(&Exchange { tags: vec![caller.0.into()], ..exchange(&text(caller, rest)) });
            }
        }
        assert_eq!(bench.lines(), callers.map(|caller| text(caller, " | u:I am ? | a:so")));
        assert!(bench.all().iter().all(|it| it.summary.tags.len() == 1 && it.other_setups.is_empty()));
    }
}

#[test]
fn examples_in_a_prompt_do_not_join_the_requests_that_share_them() {
    let mut bench = Bench::new();
    for last in ["u:2+2 | a:4", "u:3+3 | a:7", "u:3+3 | a:6"] {
        bench.ask(&format!("u:1+1 | a:2 | {last}"));
    }
    assert_eq!(bench.lines(), ["u:1+1 | a:2 | u:2+2 | a:4", "u:1+1 | a:2 | u:3+3 | a:6"]);
}

#[test]
fn a_failure_is_flagged_until_a_retry_works_and_never_displaces_a_success() {
    let mut bench = Bench::new();
    bench.fail("u:hi");
    assert_eq!(bench.only().summary.faults, [Fault::Error]);
    bench.ask("u:hi | a:hello");
    bench.fail("u:hi");
    let trajectory = bench.only();
    assert_eq!((spell(&trajectory).as_str(), trajectory.branches.len()), ("u:hi | a:hello", 2));
    assert_eq!((trajectory.summary.faults.len(), bench.store.open_pair(0).unwrap()), (0, None));
}

#[test]
fn any_of_several_choices_may_be_taken_up() {
    let mut bench = Bench::new();
    let mut both = exchange("u:hi | a:one");
    both.answers.extend(exchange("a:two").answers);
    bench.record(&both);
    assert_eq!(bench.lines(), ["u:hi | a:one"]);
    bench.ask("u:hi | a:two | u:go on | a:three");
    assert_eq!(bench.lines(), ["u:hi | a:two | u:go on | a:three"]);
}

#[test]
fn a_history_that_the_provider_keeps_is_followed_by_its_id() {
    let mut bench = Bench::new();
    let mut first = exchange("u:hi | a:one");
    first.answers[0].outcome.completion_id = Some("resp_1".into());
    bench.record(&first);
    bench.record(&Exchange { follows: Some("resp_1".into()), ..exchange("u:more | a:two") });
    bench.ask("u:hi | a:one | u:more | a:two | u:again | a:three");
    assert_eq!(bench.lines(), ["u:hi | a:one | u:more | a:two | u:again | a:three"]);
}

#[test]
fn one_request_repeated_without_end_keeps_every_reply_in_small_trajectories() {
    let mut bench = Bench::new();
    (0..70).for_each(|_| _ = bench.ask("u:ping | a:pong"));
    assert_eq!(Vec::from_iter(bench.all().iter().map(|it| it.every_turn().count())), [32, 32, 6]);
    (0..40).for_each(|index| _ = bench.ask(&format!("u:ping | a:pong | u:{index} | a:ok")));
    assert!(bench.all().iter().all(|it| spell(it).starts_with("u:ping | a:pong") && it.branches.len() < 64));
}

#[test]
fn each_message_is_stored_once() {
    let mut bench = Bench::new();
    let text = Vec::from_iter((0..30).map(|turn| format!("u:question {turn} | a:answer {turn}"))).join(" | ");
    bench.converse(&format!("s:prompt | {text}"));
    let db = rusqlite::Connection::open(bench.path()).unwrap();
    assert_eq!(db.query_row("SELECT count(*) FROM texts", [], |row| row.get(0)), Ok(61));
}

#[test]
fn arguments_nested_to_the_limit_of_json_read_back() {
    let (mut bench, mut deep) = (Bench::new(), exchange("u:go | c:f"));
    let text = format!("{}1{}", r#"{"a":"#.repeat(126), "}".repeat(126));
    deep.answers[0].message.tool_calls[0].arguments = openai::read_arguments(&text);
    bench.record(&deep);
    assert_eq!(bench.store.trajectory("1").unwrap().turns[0].reply.tool_calls[0].arguments, text);
}

proptest! {
    #![proptest_config(seeded())]

    /// Agents that are given one task at once, and whose requests then arrive in any order.
    #[test]
    fn concurrent_conversations_with_one_opening_come_apart(
        order in Just([0, 1, 2].repeat(4)).prop_shuffle(),
        shared in 0..3_usize,
    ) {
        let mut bench = Bench::new();
        let mut histories = vec!["u:task".to_owned(); 3];
        for agent in (0..3).chain(order) {
            let history = &mut histories[agent];
            let step = history.matches("c:").count();
            let name = if step < shared { "look".into() } else { format!("f{agent}") };
            *history += &format!(" | c:{name}{step}{}", "'".repeat(agent));
            bench.ask(history);
            *history += " | t:ok";
        }
        let mut lines = Vec::from_iter(bench.lines().into_iter().map(|line| line + " | t:ok"));
        lines.sort();
        prop_assert_eq!(lines, Vec::from_iter(histories.iter().map(|history| history.replace('\'', ""))));
    }
}
