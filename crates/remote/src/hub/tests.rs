use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::RepoKind::{Dataset, Model};
use super::*;
use crate::mock::{Fault, MockHub, PART, WRITER};

const ID: &str = "acme/tiny";
const WEIGHTS: &str = "model.safetensors";
const OFFLINE: (&str, &str) = ("HF_HUB_OFFLINE", "1");

struct World {
    mock: MockHub,
    home: TempDir,
    commit: String,
}

fn weights() -> Vec<u8> {
    content(5000)
}

fn content(size: usize) -> Vec<u8> {
    (0..size).map(|i| (i % 251) as u8).collect()
}

fn etag() -> String {
    format!("{:x}", Sha256::digest(weights()))
}

impl World {
    fn new() -> Self {
        let mock = MockHub::start();
        let commit = mock.add(Model, ID, [("config.json", b"{}".to_vec()), (WEIGHTS, weights())]);
        Self { mock, home: tempfile::tempdir().unwrap(), commit }
    }

    fn hub(&self, vars: &[(&str, &str)]) -> Hub {
        self.mock.client(self.home.path(), vars)
    }

    fn read(&self, vars: &[(&str, &str)]) -> Result<Vec<u8>, HubError> {
        Ok(fs::read(self.hub(vars).repo(Model, ID, None)?.get(WEIGHTS)?).unwrap())
    }

    fn push(&self, token: &str, id: &str, public: bool, sizes: &[usize]) -> Result<Pushed, HubError> {
        let files = Vec::from_iter(sizes.iter().map(|&size| {
            let path = self.home.path().join(size.to_string());
            fs::write(&path, content(size)).unwrap();
            (size.to_string(), path)
        }));
        let push = Push { id, public, files: &files, message: "Add", on_progress: Arc::new(|_, _| ()) };
        self.hub(&[("HF_TOKEN", token)]).push(&push)
    }

    fn path(&self, rest: &str) -> PathBuf {
        self.home.path().join("hub/models--acme--tiny").join(rest)
    }

    fn partial(&self) -> PathBuf {
        self.path(&format!("blobs/{}.incomplete", etag()))
    }

    fn leave_partial(&self, content: &[u8]) {
        fs::create_dir_all(self.path("blobs")).unwrap();
        fs::write(self.partial(), content).unwrap();
    }

    /// The offset that each download asked for.
    fn downloads(&self) -> Vec<usize> {
        let requests = self.mock.take_requests().into_iter().filter(|r| r.path.starts_with("/storage/"));
        requests.map(|request| request.range_start.unwrap_or(0)).collect()
    }
}

#[test]
fn a_download_is_laid_out_as_python_expects_from_a_hub_or_a_mirror() {
    for mirror in [false, true] {
        let world = World::new();
        if mirror {
            world.mock.act_as_mirror();
        }
        let repo = world.hub(&[]).repo(Model, ID, None).unwrap();
        assert_eq!(repo.files(), ["config.json", WEIGHTS]);
        let path = repo.get(WEIGHTS).unwrap();
        assert_eq!(path, world.path(&format!("snapshots/{}/{WEIGHTS}", world.commit)));
        assert_eq!(fs::read_link(&path).unwrap(), PathBuf::from("../../blobs").join(etag()));
        assert_eq!(fs::read(path).unwrap(), weights());
        assert_eq!(fs::read_to_string(world.path("refs/main")).unwrap(), world.commit);
        assert!(!world.partial().exists());
    }
}

#[test]
fn a_dataset_may_hold_nested_empty_and_oddly_named_files() {
    let world = World::new();
    let files = [("a/b/100% é?#.jsonl", "rows"), ("empty", "")];
    world.mock.add(Dataset, ID, files);
    for vars in [&[][..], &[OFFLINE]] {
        let repo = world.hub(vars).repo(Dataset, ID, None).unwrap();
        assert!(repo.dir().starts_with(world.home.path().join("hub/datasets--acme--tiny")));
        assert_eq!(repo.files(), files.map(|file| file.0));
        for (file, content) in files {
            assert_eq!(fs::read_to_string(repo.get(file).unwrap()).unwrap(), content);
        }
    }
}

#[test]
fn a_blob_is_downloaded_once_across_threads_and_commits() {
    let world = World::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(world.read(&[]).unwrap(), weights()));
        }
    });
    let next = world.mock.add(Model, ID, [(WEIGHTS, weights())]);
    assert_eq!(world.read(&[]).unwrap(), weights());
    assert_eq!(world.downloads(), [0]);
    assert_eq!(fs::read_to_string(world.path("refs/main")).unwrap(), next);
}

#[test]
fn a_repo_keeps_its_commit_when_the_branch_moves() {
    let world = World::new();
    let repo = world.hub(&[]).repo(Model, ID, None).unwrap();
    world.mock.add(Model, ID, [(WEIGHTS, "newer")]);
    assert_eq!(fs::read(repo.get(WEIGHTS).unwrap()).unwrap(), weights());
}

#[test]
fn a_download_that_gains_ground_outlasts_any_number_of_drops() {
    let world = World::new();
    world.mock.inject([Fault::Drop(700); 7]);
    assert_eq!(world.read(&[]).unwrap(), weights());
    assert_eq!(world.downloads(), [0, 700, 1400, 2100, 2800, 3500, 4200, 4900]);
}

#[test]
fn a_server_that_ignores_or_refuses_the_range_still_yields_the_file() {
    for fault in [Fault::IgnoreRange, Fault::Status(416)] {
        let world = World::new();
        world.leave_partial(&weights()[..900]);
        world.mock.inject([fault]);
        assert_eq!(world.read(&[]).unwrap(), weights());
    }
}

#[test]
fn the_timeout_limits_silence_and_not_the_whole_download() {
    let world = World::new();
    world.mock.inject([Fault::Stall(2000)]);
    assert_eq!(world.read(&[("HF_HUB_DOWNLOAD_TIMEOUT", "1")]).unwrap(), weights());
    assert_eq!(world.downloads().last(), Some(&2000));
}

#[test]
fn passing_faults_are_retried_and_lasting_ones_are_outages() {
    let world = World::new();
    world.mock.inject([Fault::Status(503); 4]);
    let error = world.read(&[]).unwrap_err();
    assert!(!error.is_input() && error.to_string().contains("503"), "{error}");
    world.mock.inject([Fault::Status(429), Fault::Status(500), Fault::Drop(0)]);
    assert_eq!(world.read(&[]).unwrap(), weights());
}

#[test]
fn an_interrupt_keeps_the_partial_file_and_progress_resumes_from_it() {
    let world = World::new();
    world.mock.inject([Fault::Drop(1000)]);
    let interrupt = Interrupt::default();
    let hub = world.hub(&[]).interrupt(interrupt.clone()).on_progress(move |download| {
        if download.done == 1000 {
            interrupt.raise();
        }
    });
    assert!(matches!(hub.repo(Model, ID, None).unwrap().get(WEIGHTS), Err(HubError::Interrupted)));
    assert_eq!(fs::read(world.partial()).unwrap(), weights()[..1000]);

    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::clone(&seen);
    let hub = world.hub(&[]).on_progress(move |d| sink.lock().unwrap().push((d.done, d.total)));
    assert_eq!(fs::read(hub.repo(Model, ID, None).unwrap().get(WEIGHTS).unwrap()).unwrap(), weights());
    let seen = seen.lock().unwrap();
    assert_eq!((seen[0], seen[seen.len() - 1]), ((1000, 5000), (5000, 5000)));
}

#[test]
fn a_damaged_download_leaves_nothing_behind() {
    let world = World::new();
    world.mock.inject([Fault::FlipBit]);
    assert!(matches!(world.read(&[]), Err(HubError::Corrupt { what: "SHA-256", .. })));
    assert_eq!(fs::read_dir(world.path("blobs")).unwrap().count(), 0);
    assert!(!world.path("snapshots").exists() && !world.path("refs").exists());
}

#[test]
fn a_damaged_partial_file_is_replaced() {
    for length in [100, 5000, 6000] {
        let world = World::new();
        world.leave_partial(&vec![7; length]);
        assert_eq!(world.read(&[]).unwrap(), weights());
    }
}

#[test]
fn a_truncated_or_missing_blob_is_fetched_again() {
    let world = World::new();
    let blob = world.path("blobs").join(etag());
    world.read(&[]).unwrap();
    fs::write(&blob, "short").unwrap();
    assert_eq!(world.read(&[]).unwrap(), weights());
    fs::remove_file(&blob).unwrap();
    assert_eq!(world.read(&[]).unwrap(), weights());
}

#[test]
fn offline_makes_no_request_and_names_what_is_missing() {
    let world = World::new();
    assert!(matches!(world.read(&[OFFLINE]), Err(HubError::NotCached { .. })));
    assert!(world.mock.take_requests().is_empty());
    world.read(&[]).unwrap();
    world.mock.take_requests();

    assert_eq!(world.read(&[OFFLINE]).unwrap(), weights());
    let repo = world.hub(&[OFFLINE]).repo(Model, ID, None).unwrap();
    assert_eq!(repo.files(), [WEIGHTS]);
    let error = repo.get("config.json").unwrap_err();
    assert!(error.is_input() && error.to_string().contains("acme/tiny/config.json"), "{error}");
    assert!(world.mock.take_requests().is_empty());
}

#[test]
fn an_outage_costs_a_cached_branch_or_commit_one_request() {
    let world = World::new();
    world.read(&[]).unwrap();
    world.mock.go_down();
    for revision in [None, Some(&*world.commit)] {
        world.mock.take_requests();
        let repo = world.hub(&[]).repo(Model, ID, revision).unwrap();
        assert_eq!(fs::read(repo.get(WEIGHTS).unwrap()).unwrap(), weights());
        assert_eq!(world.mock.take_requests().len(), 1);
        assert!(repo.is_offline() && !repo.get("config.json").unwrap_err().is_input());
    }
}

#[test]
fn a_gated_repo_names_its_page_and_opens_to_the_token_which_storage_never_sees() {
    let world = World::new();
    world.mock.gate(Model, ID, "right");
    for vars in [&[][..], &[("HF_TOKEN", "wrong")]] {
        let error = world.read(vars).unwrap_err();
        let text = error.to_string();
        assert!(error.is_input() && text.contains("HF_TOKEN"), "{text}");
        assert!(text.contains(&format!("{}/{ID}", world.mock.endpoint())), "{text}");
    }
    world.mock.take_requests();
    assert_eq!(world.read(&[("HF_TOKEN", "right")]).unwrap(), weights());
    for request in world.mock.take_requests() {
        assert_eq!(request.token.is_none(), request.path.starts_with("/storage/"), "{request:?}");
    }
}

#[test]
fn what_does_not_exist_is_the_users_to_fix() {
    let world = World::new();
    let hub = world.hub(&[]);
    assert!(matches!(hub.repo(Model, "acme/typo", None), Err(HubError::NoRepo { .. })));
    assert!(matches!(hub.repo(Dataset, ID, None), Err(HubError::NoRepo { .. })));
    assert!(matches!(hub.repo(Model, ID, Some("refs/pr/9")), Err(HubError::NoRevision { .. })));
    assert!(matches!(hub.repo(Model, ID, None).unwrap().get("typo"), Err(HubError::NoFile { .. })));
    assert!(matches!(world.read(&[("HF_ENDPOINT", "no url")]), Err(HubError::BadSetting { .. })));
    assert!(matches!(world.read(&[("HF_TOKEN", "two\nlines")]), Err(HubError::BadSetting { .. })));
    assert!(!hub.cache_dir().exists());
}

#[test]
fn no_name_leads_out_of_the_cache() {
    let world = World::new();
    let hub = world.hub(&[]);
    world.mock.add(Model, ID, [("../../../../out", "x"), ("fine", "x")]);
    assert!(matches!(hub.repo(Model, "../out", None), Err(HubError::BadId(_))));
    assert!(matches!(hub.repo(Model, ID, Some("../out")), Err(HubError::BadName { .. })));
    let repo = hub.repo(Model, ID, None).unwrap();
    assert_eq!(repo.files(), ["fine"]);
    assert!(matches!(repo.get("../../../../out"), Err(HubError::BadName { .. })));
    world.mock.force_etag("../../../out");
    assert!(matches!(repo.get("fine"), Err(HubError::BadAnswer { .. })));
    assert_eq!(fs::read_dir(world.home.path()).unwrap().count(), 0);
}

#[test]
fn any_answer_satisfies_a_ping() {
    let world = World::new();
    world.mock.go_down();
    world.hub(&[]).ping().unwrap();
    assert_eq!(world.mock.take_requests().len(), 1);
}

#[test]
fn a_push_arrives_whole_in_a_private_dataset_and_the_token_stays_at_the_hub() {
    let world = World::new();
    // Twelve parts, whose numbers sort otherwise as text.
    let sizes = [0, 10, PART, 11 * PART + 1];
    world.mock.inject([Fault::Status(503), Fault::Status(429)]);
    assert!(world.push(WRITER, "acme/rows", false, &sizes).unwrap().private);
    assert_eq!(world.mock.is_private("acme/rows"), Some(true));
    assert!(world.mock.files("acme/rows") == sizes.map(|size| (size.to_string(), content(size))).into());
    for request in world.mock.take_requests() {
        assert_eq!(request.token.is_none(), request.path.starts_with("/storage/"), "{}", request.path);
    }

    world.push(WRITER, "acme/rows", false, &[PART, 20]).unwrap();
    assert!(world.mock.take_requests().iter().all(|request| request.method != "PUT"), "storage had it");
    assert_eq!(world.mock.files("acme/rows").len(), sizes.len() + 1);
}

#[test]
fn a_push_that_is_refused_or_fails_changes_no_file() {
    let world = World::new();
    assert!(!world.push(WRITER, "acme/open", true, &[10]).unwrap().private);
    let refusals = [
        (WRITER, "acme/open", "--public"),
        (WRITER, "rows", "owner/name"),
        (WRITER, "others/rows", "HTTP 403: You don't have the rights"),
        ("hf_lapsed", "acme/rows", "HTTP 401"),
        ("", "acme/rows", "needs a token"),
    ];
    for (token, id, phrase) in refusals {
        let error = world.push(token, id, false, &[20]).unwrap_err();
        assert!(error.is_input() && error.to_string().contains(phrase), "{error}");
    }
    world.mock.inject([Fault::Status(500); 4]);
    assert!(!world.push(WRITER, "acme/open", true, &[20, PART]).unwrap_err().is_input());
    assert_eq!(Vec::from_iter(world.mock.files("acme/open").into_keys()), ["10"]);
    assert_eq!(world.mock.is_private("acme/rows"), None);
}
