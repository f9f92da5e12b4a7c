//! Fake keys are put together from parts, so that scanners do not take them for real ones.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]

use clotho_core::{
    Answer, Entry, Exchange, Message, Outcome, Redactor, Role, ToolCall, Tools, Transcript, TurnId,
};
use proptest::prelude::*;
use serde_json::{Value, json};

const GONE: &str = Redactor::PLACEHOLDER;
const NOISE: &str = concat!("q7Zr2LmX", "9vKp4TnB", "8wYc3HdF", "6sJg5AeU", "1oNi0RtM");

/// `§` marks the place of the secret.
const NAMED: &str = r#"
{"api_key": "§", "model": "m"}
{"headers":{"X-Api-Key":["§"]}}
{"body": "{\"password\": \"§\"}"}
it said {"body": "{\"clientSecret\":\"§\",\"n\":1}"} and stopped
{"output": "A=1\nDB_PASSWORD=§\nB=2", "cut": "of
{"access_token": "§
{'token': '§'}
  password: §
  api-key: "§"  # ours
export OPENAI_API_KEY=§
FAL_KEY='§' python run.py
aws_secret_access_key = §
os.environ["SERVICE_TOKEN"] = "§"
const API_KEY: &str = "§";
connect(user="me", passwd=b"§")
'secret' => '§',
Authorization: Bearer §
curl -H "authorization: Basic §" localhost
curl -s -u me:§ localhost
GET /v1/maps?q=1&key=§&zoom=2
https://example.com/?access_token=§#top
login --password § --verbose
login --api-key=§
postgres://admin:§@db:5432/app
Server=db;Pwd=§;Encrypt=true
**API key:** `§`
My password: §.
API_KEY_PROD=§
OPENAI_API_KEY_2=§
DB_PASSWORD_PROD=§ run
FAL_KEY2=§
API_KEYS=§
{"api_keys": ["§"], "apiKeyStaging": "§", "password_confirmation": "§"}
authors: api_key = "§"
DRIVER=x;PWD=§;UID=me
run(API_KEY=§)
export API_KEY=§; run
"#;

const INNOCENT: &str = r#"
max_tokens: 4096
{"max_tokens": 4096, "token": "Hello", "eos_token": "<|im_end|>", "next_page_token": "CiAKGjBpNDd2Nmp2"}
{"properties": {"password": {"type": "string", "description": "The password"}}, "required": ["password"]}
{"password": "The user's password", "api_key": null, "secret": false, "key": "a1b2c3d4e5f6"}
token = next_token()
token = tokens[i + 100]
password: str
def login(password: Optional[str] = None, api_key: str | None = None, secret: SecretStr):
pub password: Option<String>,
  password: string;
api_key=os.environ["X"]
api_key = self.config.api_key
connect(user=user, password=password, api_key=key2)
password = new_password1
if password == confirmation:
password = input("Password: ") or getpass("Again: ")
url = "?password=" + password + "&user=" + user
API_KEY=$API_KEY
curl -H "Authorization: Bearer $API_KEY" -u "$USER:$PASSWORD" localhost
headers = {"Authorization": f"Bearer {token}"}
token: ${{ secrets.GITHUB_TOKEN }}
OPENAI_API_KEY=your-api-key-here
OPENAI_API_KEY=sk-...
api_key="<your key>"
api_key="EMPTY"
{"password": "string?", "SECRET_KEY": "sk-lf-", "apiKey": "os.getenv('X')"}
api_key: OPENAI_API_KEY
ACCESS_TOKEN = "access_token"
PWD=/home/me/project2024
private_key: ~/.ssh/id_ed25519
postgres://user:password@localhost:5432/app and http://localhost:8080/@me
Use the --password option, or --token TOKEN.
password: the one that you chose
The secret: nobody reads the manual. Bearer authentication needs a token.
cookie = response.headers.get("set-cookie")
SECRET_KEY=os.environ.get("KEY")
SECRET_KEY=base64.b64encode(os.urandom(32))
DB_PASSWORD=${S3_PW_V2:-pw}
DB_PASSWORD=$(openssl rand -hex 16)
DB_PASSWORD=%(db_password)s
dict(API_KEY=config.OPENAI_API_KEY, DEBUG=1)
PWD=/tmp/tmp3oh6mw1w
PASSWORD_MIN_LENGTH=12
SECRET_NAME=prod-db-2024
password_hasher: pbkdf2_sha256
{"api_key_id": "a1b2c3d4e5f6", "password_changed_at": "2024-05-01T10:00:00Z", "secretary": "a1b2c3d4e5f6"}
WRONG_PASSWORD = "That password is wrong"
api_key: _AzureApiKeyT | None,
def __init__(self, admin_api_keys: AsyncAdminAPIKeys) -> None:
OAUTH_BETA_HEADER = "oauth-2025-04-20"
token = r"[-!#$%&*+.^_|~0-9a-zA-Z]+"
commit 3f786850e387550fdab836ed7e6dc881de23001b
id: 123e4567-e89b-12d3-a456-426614174000
<div class="sk-toggleable__label-arrow" id="task-0123456789abcdef0123">
if line == "-----BEGIN RSA PRIVATE KEY-----" or line == "-----END RSA PRIVATE KEY-----":
"#;

fn plain() -> Redactor {
    Redactor::new(&[], []).unwrap()
}

fn with(patterns: &[&str]) -> Result<Redactor, String> {
    Redactor::new(&Vec::from_iter(patterns.iter().map(|&pattern| pattern.to_owned())), [])
}

#[track_caller]
fn erases(redactor: &Redactor, template: &str, secret: &str) {
    assert_eq!(redactor.text(&template.replace('§', secret)), template.replace('§', GONE));
}

#[test]
fn a_named_secret_goes_and_all_around_it_stays() {
    for template in NAMED.trim().lines() {
        for secret in [&NOISE[..12], NOISE, "123e4567-e89b-12d3-a456-426614174000"] {
            erases(&plain(), template, secret);
            erases(&plain(), &json!({ "output": template }).to_string(), secret);
        }
    }
    erases(&plain(), "Cookie: §\r\nHost: here", "theme=dark; session=abc");
}

#[test]
fn a_password_may_be_anything_that_a_person_would_choose() {
    for secret in ["swordfish", "hunter2", "p@ss&w0rd!", "größenwahn", "123456"] {
        for template in ["DB_PASSWORD=§\n", "password: §\n", "password = '§'", "x --password=§", "a://b:§@c"]
        {
            erases(&plain(), template, secret);
        }
    }
    erases(&plain(), "DB_PASSWORD=§\n", "blue.whale7");
    erases(&plain(), r#"DB_PASSWORD="§""#, "Hunter Two");
    erases(&plain(), r#"{"password_confirmation": "§"}"#, "hunter2");
    erases(&plain(), r#"passphrase = "§""#, r#"correct \"horse\" battery"#);
    assert_eq!(plain().text(r#"{"password": 123456 }"#), r#"{"password": "[REDACTED]" }"#);
}

#[test]
fn a_key_is_known_by_its_shape_alone() {
    let prefixes =
        ["sk-", "sk-ant-api03-", "sk_live_", "ghp_", "glpat-", "hf_", "AIza", "xoxb-", "gsk_", "xai-"];
    let others = [format!("AKIA{}", NOISE[..16].to_uppercase()), format!("eyJ{NOISE}.eyJ{NOISE}.{NOISE}")];
    for key in prefixes.map(|prefix| format!("{prefix}{NOISE}")).iter().chain(&others) {
        for template in ["§", "try §, then", r"one\n§\n", "\x1b[1m§\x1b[0m", "鍵は§です", r#"{"§": 1}"#]
        {
            erases(&plain(), template, key);
        }
    }
    erases(&plain(), "send Bearer § with it", NOISE);
}

#[test]
fn a_private_key_loses_its_body_however_it_is_shown() {
    let [begin, end] = ["BEGIN", "END"].map(|edge| format!("-----{edge} RSA PRIVATE KEY-----"));
    for gap in ["\n", "\r\n", r"\n", "\n    12|", "\n-", "\"\n  \""] {
        let body = [NOISE, NOISE, "Ab=="].join(gap);
        erases(&plain(), &format!("{begin}\n§{gap}{end} after"), &body);
        erases(&plain(), &format!("{begin}\n§\n[output cut off]"), &[NOISE, NOISE].join(gap));
    }
    erases(&plain(), &format!("{begin}\nProc-Type: 4,ENCRYPTED\n\n§\n{end}"), NOISE);
}

#[test]
fn code_and_prose_about_secrets_are_untouched() {
    for line in INNOCENT.trim().lines().chain([INNOCENT]) {
        assert_eq!(plain().text(line), line);
    }
}

#[test]
fn the_users_own_keys_go_wherever_they_turn_up_but_ordinary_words_stay() {
    let keys = [
        ("SERVICE_API_KEY", NOISE),
        ("MODEL", "qwen3-8b-2507"),
        ("OPENAI_API_KEY", "no-key-required"),
        ("VLLM_API_KEY", "EMPTY"),
        ("LOCAL_TOKEN", "ollama"),
        ("DB_PASSWORD", "postgres"),
        ("PWD", "/Users/me/MyApp2024"),
    ];
    let redactor = Redactor::new(&[], keys.map(|(name, value)| (name.into(), value.into()))).unwrap();
    erases(&redactor, "x§y qwen3-8b-2507 no-key-required EMPTY ollama postgres /Users/me/MyApp2024", NOISE);
}

#[test]
fn a_pattern_erases_its_groups_or_else_its_whole_match() {
    let redactor = with(&[r"EMP-\d+", r"badge (.{12})", r"^\d{16}$", "[A-Z]{8}"]).unwrap();
    erases(&redactor, "ask § today", "EMP-12");
    erases(&redactor, "badge § and the rest", "twelve chars");
    assert_eq!(redactor.text("[1, 4111111111111111]"), r#"[1, "[REDACTED]"]"#);
}

#[test]
fn a_bad_pattern_is_refused_with_cause_and_cure() {
    for (pattern, cause, cure) in [
        ("key(", "unclosed group", "backslash"),
        ("(?<=id)x", "look-around", "group"),
        (r"\d*", "empty text", "`+`"),
        (r"\b", "empty text", "`+`"),
    ] {
        let error = with(&[pattern]).err().unwrap();
        assert!([pattern, cause, cure].iter().all(|part| error.contains(part)), "{error}");
    }
}

/// A message, an outcome and tools with `secret` in every text.
fn parts(secret: &str) -> (Message, Outcome, Option<Tools>) {
    let call = |arguments| ToolCall { id: "c".into(), name: secret.into(), arguments };
    let message = Message {
        reasoning: Some(format!("{} {secret}", "long ".repeat(100))),
        tool_calls: vec![
            call(json!({ "a": [{ "b": secret }] })),
            call(format!("{{\"cut\": \"{secret}").into()),
        ],
        ..Message::new(Role::Assistant, secret)
    };
    let outcome = Outcome { error: Some(secret.into()), model: Some(secret.into()), ..Outcome::default() };
    (message, outcome, Tools::new(&[json!({ "description": secret })]))
}

#[test]
fn a_requests_credentials_go_from_every_text_of_it_and_of_it_alone() {
    let exchange = |secret: &str, credentials: &[&str]| {
        let (message, outcome, tools) = parts(secret);
        Exchange {
            messages: vec![message.clone()],
            answers: vec![Answer { id: TurnId(1), message, outcome }],
            tools,
            tags: vec![secret.into()],
            credentials: credentials.iter().map(|&credential| credential.into()).collect(),
            ..Exchange::default()
        }
    };
    let (redactor, header) = (plain(), format!("Bearer {NOISE}"));
    for (credentials, left) in [(&[][..], NOISE), (&[&*header, "long"], GONE), (&["another-0123"], NOISE)] {
        let mut seen = exchange(NOISE, credentials);
        redactor.exchange(&mut seen);
        assert_eq!(seen, exchange(left, &[]));
    }
}

#[test]
fn every_text_of_a_transcript_is_redacted() {
    let transcript = |secret: &str| {
        let (message, outcome, tools) = parts(secret);
        let line = vec![Entry { message, outcome, at: None }];
        Transcript {
            title: Some(secret.into()),
            tags: vec![secret.into()],
            tools,
            entries: line.clone(),
            abandoned: vec![line.clone()],
            rejected: Some(line),
            ..Transcript::default()
        }
    };
    let mut seen = transcript(&format!("sk-{NOISE}"));
    plain().transcript(&mut seen);
    assert_eq!(seen, transcript(GONE));
}

/// Pieces of assignments, in any order.
fn text() -> impl Strategy<Value = String> {
    let words = "password token API_KEY _2 Cookie --secret Bearer sk- ://u : = \" ' \\ \\n @h & , { } [ ] é 12 hunter2";
    let pieces = Vec::from_iter(words.split(' ').chain([" ", ": ", "\n", NOISE, GONE]));
    prop::collection::vec(prop::sample::select(pieces), 0..14).prop_map(|pieces| pieces.concat())
}

fn document() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![text().prop_map(Value::from), any::<i32>().prop_map(Value::from)];
    let key = || prop::sample::select(vec!["password", "token", "cookie", "a", "b"]);
    let value = leaf.prop_recursive(3, 16, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key(), inner.clone()), 0..4).prop_map(Value::from_iter),
            inner.prop_map(|value| value.to_string().into()),
        ]
    });
    prop::collection::vec((key(), value), 1..4).prop_map(Value::from_iter)
}

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(0),
        cases: 1000,
        ..ProptestConfig::default()
    }
}

#[test]
fn a_generated_secret_goes_whole_whatever_punctuation_falls_in_it() {
    let django = "[a-z0-9!@#$%^&*(_=+)-]{50}";
    let password = "[A-Za-z0-9!@#$%^&*]{20}";
    for (template, secrets) in [
        ("SECRET_KEY=§\nDEBUG=1", django),
        ("SECRET_KEY_PROD=§", django),
        ("SECRET_KEY = '§'", &format!("django-insecure-{django}")),
        ("DB_PASSWORD=§", password),
        ("db:\n  password: §\n", password),
        (r#"{"password": "§"}"#, password),
        ("export DB_PASSWORD=§", r"[A-Za-z0-9!@#$%^&*()_\[\]{}<>.,-]{20}"),
        ("CLIENT_SECRET=§", "[~-][A-Za-z0-9_~.-]{39}"),
        ("API_KEYS=§", "[0-9a-f]{32},[0-9a-f]{32}"),
    ] {
        let redactor = plain();
        proptest!(config(), |(secret in prop::string::string_regex(secrets).unwrap().no_shrink())| {
            erases(&redactor, template, &secret);
        });
    }
}

#[test]
fn redacting_twice_is_redacting_once() {
    let redactor = with(&["é(.{3})", "[A-Z]{7}"]).unwrap();
    proptest!(config(), |(text in prop_oneof![text(), document().prop_map(|json| json.to_string())])| {
        let once = redactor.text(&text);
        prop_assert_eq!(&redactor.text(&once), &once);
    });
}

#[test]
fn json_stays_valid_and_means_the_same_however_it_was_written() {
    let redactor = with(&["é(.{3})", "12.*"]).unwrap();
    let read = |json: &str| serde_json::from_str::<Value>(&redactor.text(json)).unwrap();
    proptest!(config(), |(json in document())| {
        let mut sorted = json.clone();
        sorted.sort_all_objects();
        let respelt = format!("{sorted:#}").replace('é', r"\u00e9").replace('/', r"\/").replace('=', r"\u003d");
        prop_assert_eq!(read(&json.to_string()), read(&respelt));
    });
}

#[test]
fn fuzzed_text_is_redacted_once_and_for_all_and_json_stays_json() {
    let (redactor, lines) = (plain(), NAMED.lines().chain(INNOCENT.lines()));
    let lines = lines.map(|line| line.replace('§', NOISE));
    clotho_fixtures::fuzz(lines.flat_map(|line| [json!({ "text": line }).to_string(), line]), |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let once = redactor.text(&text);
        assert_eq!(redactor.text(&once), once);
        assert!(text.parse::<Value>().is_err() || once.parse::<Value>().is_ok(), "{once}");
    });
}
