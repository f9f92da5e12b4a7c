use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

fn holds(bench: &Bench, word: &str) -> bool {
    let mut files =
        fs::read_dir(bench.dir.path()).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
    files.any(|bytes| bytes.windows(word.len()).any(|window| window == word.as_bytes()))
}

#[test]
fn forget_leaves_no_byte_behind_and_spares_the_rest() {
    let mut bench = Bench::new();
    let words = ["xqprompt", "yqasked", "zqresult", "wqbranch", "vqnote", "kqtag"];
    for index in 0..200 {
        bench.ask(&format!("u:shared opening | a:shared reply | u:{index} | a:{}", "filler ".repeat(index)));
        if index == 99 {
            bench.converse(
                "s:xqprompt | u:shared opening | a:hm | u:yqasked | c:ls | t:zqresult | a:wqbranch",
            );
            let retry =
                exchange("s:xqprompt | u:shared opening | a:hm | u:yqasked | c:ls | t:zqresult | a:again");
            bench.record(&Exchange { tags: vec!["kqtag".into()], ..retry });
        }
        bench.store.index_some().unwrap();
    }
    let note = Some("vqnote".into());
    bench
        .store
        .rate(Feedback { id: "101".into(), rating: Verdict::Bad, note, correction: None, rater: person() })
        .unwrap();
    let mut others = bench.all();
    others.remove(100);
    let _serving = Store::open(&bench.path()).unwrap();
    assert!(words.iter().all(|word| holds(&bench, word)));

    assert!(bench.store.forget(&["101".into(), "999".into()]).is_err());
    assert_eq!(bench.store.forget(&["101".into()]).unwrap(), [TrajectoryId(101)]);
    assert_eq!(words.iter().find(|word| holds(&bench, word)), None);
    assert_eq!(bench.all(), others);
    assert_eq!(
        bench.store.list(&Filter { search: Some("shared".into()), ..Filter::default() }, 0, 0).unwrap().total,
        200
    );
}

#[test]
fn an_erasure_that_a_reader_blocks_says_so_and_can_be_finished() {
    let mut bench = Bench::new();
    bench.ask("u:xqsecret | a:y");
    let (mut reader, id) = (Store::open(&bench.path()).unwrap(), ["1".to_owned()]);
    let blocked = reader.each(&Filter::default(), |_| bench.store.forget(&id).map(drop)).unwrap();
    assert!(blocked.unwrap_err().to_string().contains("`clotho forget 1` again"));
    bench.store.forget(&id).unwrap();
    assert!(!holds(&bench, "xqsecret"));
    assert!(matches!(bench.store.forget(&id), Err(StoreError::Missing(_))));
}

#[test]
fn a_newer_or_foreign_file_is_refused_untouched() {
    let Bench { store, dir, .. } = Bench::new();
    drop(store);
    let path = |name| dir.path().join(name);
    let run = |name, sql| rusqlite::Connection::open(path(name)).unwrap().execute_batch(sql).unwrap();
    run("clotho.db", "PRAGMA user_version = 99");
    run("other.db", "CREATE TABLE sessions (id)");
    fs::write(path("notes.txt"), "not a database, but long enough to have a header".repeat(9)).unwrap();
    for (name, phrase) in [("clotho.db", "upgrade Clotho"), ("other.db", "move it"), ("notes.txt", "move it")]
    {
        let before = fs::read(path(name)).unwrap();
        assert!(Store::open(&path(name)).err().unwrap().to_string().contains(phrase));
        assert_eq!(fs::read(path(name)).unwrap(), before);
    }
}

#[test]
fn six_writers_may_create_and_fill_one_private_file() {
    let dir = TempDir::new().unwrap();
    let path = &dir.path().join("clotho.db");
    let write = |writer| {
        let mut bench = Bench { store: Store::open(path).unwrap(), ..Bench::new() };
        (0..10).for_each(|index| _ = bench.converse(&format!("u:{writer} {index} | a:x | u:y | a:z")));
    };
    std::thread::scope(|scope| (0..6).for_each(|writer| _ = scope.spawn(move || write(writer))));
    let mut bench = Bench { store: Store::open(path).unwrap(), ..Bench::new() };
    assert_eq!(Vec::from_iter(bench.all().iter().map(|it| it.turns.len())), [2; 60]);
    let modes =
        fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().permissions().mode());
    assert_eq!(Vec::from_iter(modes.map(|mode| mode & 0o777)), [0o600; 3]);
}
