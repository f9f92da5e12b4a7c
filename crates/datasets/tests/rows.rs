#![cfg(test)]

use std::io::{self, Read, Write};
use std::sync::Arc;

use clotho_datasets::{BadRow, Column, Problem, ReadError, Row, Rows};
use flate2::{Compression, write::GzEncoder};
use parquet::data_type::{ByteArrayType, FloatType};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

const COLUMNS: &[Column] =
    &[Column::required("prompt", &["question", "input"]), Column::required("answer", &["final_answer"])];
const JSONL: &str = "{\"prompt\": \"Café, “s'il”\\nvous\", \"answer\": \"1.50\"}\n{\"prompt\": \"b\", \"answer\": \"true\"}\n";
const CSV: &str = "prompt,answer\n\"Café, “s'il”\nvous\",1.50\nb,true\n";

fn read(name: &str, bytes: impl Into<Vec<u8>>) -> Result<Vec<Result<Row, BadRow>>, ReadError> {
    Rows::from_reader(name, io::Cursor::new(bytes.into()), COLUMNS)?.collect()
}

fn pairs(name: &str, bytes: impl Into<Vec<u8>>) -> Vec<[String; 2]> {
    let pair = |row: Row| ["prompt", "answer"].map(|name| row.fields[name].as_str().unwrap().to_owned());
    read(name, bytes).unwrap().into_iter().map(|row| pair(row.unwrap())).collect()
}

#[track_caller]
fn assert_clean(name: &str, bytes: impl Into<Vec<u8>>) {
    assert_eq!(pairs(name, bytes), [["Café, “s'il”\nvous", "1.50"], ["b", "true"]]);
}

/// The line of each row, with `!` after those that are bad.
fn outline(name: &str, bytes: impl Into<Vec<u8>>) -> String {
    let mark = |row: Result<Row, BadRow>| {
        row.map_or_else(|bad| format!("{}!", bad.place.line), |row| row.place.line.to_string())
    };
    read(name, bytes).unwrap().into_iter().map(mark).collect::<Vec<_>>().join(" ")
}

fn first_complaint(name: &str, bytes: impl Into<Vec<u8>>) -> String {
    match read(name, bytes) {
        Ok(rows) => rows.into_iter().find_map(Result::err).unwrap().to_string(),
        Err(error) => error.to_string(),
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn parquet() -> Vec<u8> {
    let schema =
        parse_message_type("message m { required binary Question (UTF8); optional float answer; }").unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<ByteArrayType>().write_batch(&["a".into(), "b".into()], None, None).unwrap();
    column.close().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<FloatType>().write_batch(&[0.1], Some(&[1, 0]), None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_table_as_pandas_writes_it_gives_its_rows() {
    let table = r#"{"prompt":{"7":"Café, “s'il”\nvous","2":"b"},"answer":{"7":1.50,"2":true}}"#;
    assert_clean("a.json", table);
    assert_eq!(outline("a.json", table.replace("true", "null")), "1 2!");
    assert_eq!(outline("a.json", r#"{"prompt":{},"answer":{}}"#), "1!");
    assert_eq!(outline("a.json", r#"{"prompt":{"en":"a","fr":"b"},"answer":{"en":"c","fr":"d"}}"#), "1");
}

#[test]
fn encodings_line_endings_and_gzip_change_nothing() {
    for text in [JSONL, CSV] {
        let marked = format!("\u{feff}{text}");
        for saved in [text, text.trim_end(), &marked, &text.replace('\n', "\r\n"), &text.replace('\n', "\r")]
        {
            assert_clean("data", saved);
            assert_clean("data", gzip(saved.as_bytes()));
            assert_clean("data", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
            assert_clean("data", saved.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
        }
        assert_clean("data", encoding_rs::WINDOWS_1252.encode(text).0);
    }
}

#[test]
fn json_is_read_in_any_layout() {
    let (first, second) = JSONL.trim_end().split_once('\n').unwrap();
    for text in [
        format!("[{first},{second}]"),
        format!("[\n  {first},\n  {second},\n]\n"),
        format!("\n\n{first}\n \n\u{feff}{second}\n\n"),
        format!("```json\n{JSONL}```\n"),
        format!("# exported\n{first}{second}"),
        JSONL.replace('{', "{\n  ").replace(", \"", ",\n  \"").replace('}', "\n}"),
        JSONL.replace("\"1.50\"", "1.50").replace("\"true\"", "true"),
        JSONL.replace("prompt", " Question").replace("answer", "finalAnswer"),
    ] {
        assert_clean("data.jsonl", text);
    }
}

#[test]
fn tables_are_read_in_any_layout() {
    for text in [
        "prompt;answer\n\"Café, “s'il”\nvous\";1.50\nb;true",
        "prompt\tanswer\n\"Café, “s'il”\nvous\"\t1.50\nb\ttrue",
        &format!("```csv\n{CSV}```\n"),
        "sep=:\nprompt:answer\n\"Café, “s'il”\nvous\":1.50\nb:true",
        "Question\nSet 1, May\n,\nPROMPT,Final Answer,\n\"Café, “s'il”\nvous\",1.50,\n,,\n\nb,true,",
        "answer, prompt\n1.50, \"Café, “s'il”\nvous\"\ntrue , b",
        ",prompt,answer,note\n0,\"Café, “s'il”\nvous\",1.50,x\n,prompt,answer,note\n1,b,true",
    ] {
        assert_clean("data.csv", text);
    }
}

#[test]
fn quotes_in_unquoted_tsv_are_text() {
    assert_eq!(
        pairs("a.tsv", "prompt\tanswer\n\"Hi\" she said\t5\" nail"),
        [["\"Hi\" she said", "5\" nail"]]
    );
}

#[test]
fn a_stray_nul_does_not_make_a_file_binary() {
    assert_eq!(pairs("a.csv", "prompt,answer\na\0,b"), [["a\0", "b"]]);
    assert!(first_complaint("a.csv", b"SQLite format 3\0\x10\0\x01\x01\0").contains("a binary file"));
}

#[test]
fn only_wanted_columns_are_renamed_and_spelt_out() {
    let text = r#"{"Question": [1], "answer": 123456789012345678901234567890, "Score": 2}"#;
    let fields = read("a.jsonl", text).unwrap().remove(0).unwrap().fields;
    assert_eq!(json!(fields), json!({"prompt": [1], "answer": "123456789012345678901234567890", "Score": 2}));
}

#[test]
fn a_name_outranks_its_synonyms_and_equals_are_ambiguous() {
    assert_eq!(pairs("a.csv", "input,prompt,answer\nx,y,z"), [["y", "z"]]);
    assert_eq!(
        first_complaint("a.csv", "input,question,answer\nx,y,z"),
        "a.csv: both `input` and `question` could be the prompt; name exactly one column `prompt`"
    );
    assert!(
        first_complaint("a.jsonl", r#"{"prompt":"a","answer":"b","answer":"c"}"#)
            .starts_with("a.jsonl:1: both")
    );
}

#[test]
fn a_missing_column_is_named_beside_those_found() {
    assert!(
        first_complaint("a.csv", "prompt;reply\nx;y")
            .contains("no `answer` column (found `prompt`, `reply`)")
    );
}

#[test]
fn a_json_line_cut_anywhere_costs_only_itself() {
    let good = r#"{"prompt": [{"role": "user"}, {"n": -1.5}], "answer": "b"}"#;
    for cut in 1..good.len() {
        assert_eq!(
            outline("a.jsonl", format!("{good}\n{}\n{good}\n{good}", &good[..cut])),
            "1 2! 3 4",
            "{cut}"
        );
    }
    assert_eq!(outline("a.jsonl", format!("title\n[1, 2]\n7\n{{'a': 1}}\n{good}")), "1! 2! 3! 4! 5");
}

#[test]
fn a_broken_pretty_object_costs_only_itself() {
    let good = "  {\n    \"prompt\": [\n      {}\n    ],\n    \"answer\": 1\n  }";
    let bad = good.replace("\"prompt\"", "prompt");
    assert_eq!(outline("a.json", format!("[\n{bad},\n{good},\n{bad}\n]")), "2! 8 14!");
}

#[test]
fn rows_are_never_lost_silently() {
    let good = r#"{"prompt": "a", "answer": "b"}"#;
    assert!(first_complaint("a.json", format!("[{good},\n{good},")).contains("never closed"));
    assert!(
        first_complaint("a.json", format!("[{good},{{oops}},{good}]")).contains("cannot read past line 1")
    );
    let packed = gzip(JSONL.as_bytes());
    assert!(first_complaint("a.jsonl.gz", &packed[..packed.len() - 12]).contains("is whole"));
}

#[test]
fn a_broken_table_row_costs_only_itself() {
    let text = "prompt,answer\n\"open,1\nfine,2\n\"two\nlines\",3\na, b,4\nshort\n\"open,5\nfine,6";
    assert_eq!(outline("a.csv", text), "2! 3 4 6! 7! 8! 9");
}

#[test]
fn other_encodings_are_reported_rather_than_garbled() {
    for (encoding, text) in [
        (encoding_rs::WINDOWS_1251, "Привет"),
        (encoding_rs::GBK, "你好"),
        (encoding_rs::SHIFT_JIS, "テスト"),
    ] {
        let saved = encoding.encode(&format!("prompt,answer\n{text},1")).0.into_owned();
        assert!(first_complaint("a.csv", saved).contains("save the file as UTF-8"), "{encoding:?}");
    }
    assert_eq!(outline("a.csv", b"prompt,answer\n\xc3\xa9 \xff,1\nb,2"), "2! 3");
}

#[test]
fn parquet_rows_are_numbered_whether_plain_or_gzipped() {
    let dir = tempfile::tempdir().unwrap();
    for bytes in [parquet(), gzip(&parquet())] {
        let path = dir.path().join("blob");
        std::fs::write(&path, bytes).unwrap();
        let rows: Vec<_> = Rows::open_as("a.parquet", &path, COLUMNS).unwrap().map(Result::unwrap).collect();
        assert_eq!(json!(rows[0].as_ref().unwrap().fields), json!({"prompt": "a", "answer": "0.1"}));
        assert!(rows[1].as_ref().unwrap_err().to_string().starts_with("a.parquet:2: the answer is empty"));
    }
}

#[test]
fn unreadable_files_say_what_they_are() {
    let dir = tempfile::tempdir().unwrap();
    let problem = |path: &std::path::Path| Rows::open(path, COLUMNS).err().unwrap().problem;
    assert!(matches!(problem(dir.path()), Problem::Folder));
    assert!(matches!(problem(&dir.path().join("absent")), Problem::NotFound));
    assert!(first_complaint("a.csv", b"PK\x03\x04\x14\0").contains("Excel"));
    assert!(first_complaint("a.parquet", &parquet()[..100]).contains("not readable as Parquet"));
    assert_eq!(read("empty.csv", "\n").unwrap(), []);
}

#[test]
fn rows_stream_from_an_endless_file_until_one_is_too_long() {
    let endless = CSV.as_bytes().chain(io::repeat(b'x'));
    let mut rows = Rows::from_reader("a.csv", endless, COLUMNS).unwrap();
    assert!(rows.by_ref().take(2).all(|row| row.unwrap().is_ok()));
    assert!(matches!(rows.next().unwrap().unwrap_err().problem, Problem::TooLong(5)));
    assert!(rows.next().is_none());
}

#[test]
fn a_file_of_rows_that_never_close_is_given_up_on() {
    assert!(matches!(
        read("a.jsonl", "{\"a\":[\n".repeat(500)).unwrap_err().problem,
        Problem::Damaged { .. }
    ));
}

#[test]
fn the_edge_of_the_window_may_fall_anywhere_in_a_row() {
    let json = ("[]", "{\"prompt\":\"é\\u00e9\",\"answer\":-1.5e+3,\"x\":null}\r\n");
    for (start, row) in [json, ("prompt,answer\r\n", "\"éé\" ,\"-1.5e+3\"\r\n")] {
        for shift in 0..=row.len() {
            let padding = " ".repeat((64 << 10) - start.len() - shift - 1);
            assert_eq!(pairs("a", format!("{start}{padding}\n{row}{row}")), [["éé", "-1.5e+3"]; 2]);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_survives_csv_and_json(
        rows in prop::collection::vec(["[a-c,;\"\n\té{ ]{0,8}x", "[a-c,;\"\n\té{ ]{0,8}y"], 1..5),
        delimiter in "[,;\t]",
    ) {
        let quote = |cell: &String| format!("\"{}\"", cell.replace('"', "\"\""));
        let csv: String = rows.iter().map(|[a, b]| format!("{}{delimiter}{}\n", quote(a), quote(b))).collect();
        prop_assert_eq!(&pairs("a.csv", format!("prompt{delimiter}answer\n{csv}")), &rows);
        let objects: Vec<_> = rows.iter().map(|[a, b]| json!({"prompt": a, "answer": b})).collect();
        prop_assert_eq!(&pairs("a.json", format!("{:#}", json!(objects))), &rows);
    }

    #[test]
    fn noise_ends_and_names_lines_that_exist(start in "(prompt,answer\n|\\[|)", noise in "[\\[\\]{}\",:\\\\\n a1#\u{feff}]{0,60}") {
        let text = start + &noise;
        for row in read("a.jsonl", text.clone()).unwrap_or_default() {
            let place = row.map_or_else(|bad| bad.place, |row| row.place);
            prop_assert!((1..=text.lines().count() as u64).contains(&place.line));
        }
    }
}

#[test]
fn fuzzed_files_end_and_give_whole_rows() {
    let wide = Vec::from_iter(format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes));
    let mut packed = GzEncoder::new(Vec::new(), Compression::none());
    packed.write_all(JSONL.as_bytes()).unwrap();
    let array =
        format!("{:#}", json!([{ "Question": [{ "role": "user" }], "answer": 1.5 }, { "input": "b" }]));
    let titled = format!("sep=;\r\nA title\r\n\r\n{}", CSV.replace(',', ";"));
    let samples = [JSONL.into(), CSV.into(), wide, packed.finish().unwrap(), array.into(), titled.into()];
    clotho_fixtures::fuzz::<Vec<u8>>(samples, |bytes| {
        for rows in ["a.jsonl", "a.csv"].into_iter().flat_map(|name| read(name, bytes)) {
            assert!(rows.iter().flatten().all(|row| row.fields.contains_key("prompt")));
            let place =
                |row: &Result<Row, BadRow>| row.as_ref().map_or_else(|it| it.place.line, |it| it.place.line);
            assert!(rows.len() <= bytes.len() && rows.iter().all(|row| place(row) <= bytes.len() as u64));
        }
    });
}
