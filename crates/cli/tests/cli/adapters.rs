//! `adapter export`, `import` and `remove`. That other programs load the exports is in `checks/`.

use std::num::NonZero;
use std::path::Path;

use clotho_core::{Backend, Datum, Weights};
use clotho_engine::{Adapter, BaseModel, Config, Cpu, KernelPath, Local, Model};
use clotho_fixtures::{Family, TinyAdapter};

use super::*;

const FORMATS: [&str; 5] = ["peft", "merged", "gguf", "gguf-lora", "ollama"];

impl Desk {
    /// Writes the PEFT folder `theirs`, for the model in `model`.
    fn with_adapter(tiny: Tiny, change: impl FnOnce(&mut TinyAdapter)) -> Self {
        let (desk, mut adapter) = (Self::new(), tiny.adapter(4, 10.0));
        fs::remove_dir_all(desk.path("model")).unwrap();
        tiny.write(&desk.path("model")).unwrap();
        change(&mut adapter);
        adapter.write(&desk.path("theirs"), "model").unwrap();
        desk
    }

    fn amend(&self, file: &str, changes: Value) {
        let mut json: Value = serde_json::from_slice(&fs::read(self.path(file)).unwrap()).unwrap();
        json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write(file, &json.to_string());
    }

    /// Gives the model SmolLM's kind of tokenizer, with a token for each of a few letters.
    fn use_byte_level_tokenizer(&self) {
        let tokens = ["<unk>", "<turn>", "<end>", "h", "e", "l", "o", "he"];
        let vocab = Value::from_iter(tokens.into_iter().zip(0..));
        let steps = json!([
            { "type": "Digits", "individual_digits": true },
            { "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true },
        ]);
        let changes = json!({
            "model": { "type": "BPE", "vocab": vocab, "merges": ["h e"] },
            "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
        });
        self.amend("model/tokenizer.json", changes);
    }

    fn export(&self, format: &str, flags: &str) -> Outcome {
        self.run(&format!("adapter export theirs --format {format} {flags}"))
    }

    fn logprobs(&self, model: &str, adapter: Option<&str>) -> Vec<f32> {
        let (cpu, dir) = (Cpu::new(KernelPath::best(), NonZero::<usize>::MIN), self.path(model));
        let model = Model::load(&dir, Config::load(&dir).unwrap(), &cpu).unwrap();
        let adapter = adapter.map(|dir| Adapter::load(&self.path(dir), model.config(), 0).unwrap());
        let tokens = Vec::from_iter((0..40).map(|at| at * 7 % 16));
        let datum = Datum { tokens, targets: (1..40).collect(), temperature: 1.0 };
        let mut backend = Local::new(cpu, model, BaseModel::default(), adapter);
        backend.score(&[datum], Weights::Current).unwrap().remove(0)
    }
}

fn distance(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum::<f32>() / a.len() as f32
}

/// Every file in or at `path`.
fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.exists().then(|| path.to_owned())),
    }
}

#[test]
fn a_reloaded_export_answers_as_the_adapter_does_and_not_as_its_base() {
    for (family, tied) in Family::ALL.into_iter().zip([true, false, true]) {
        let desk = Desk::with_adapter(Tiny { family, tied, shards: 2, ..Tiny::default() }, |_| {});
        desk.run("adapter import theirs").ok();
        let (base, tuned) = (desk.logprobs("model", None), desk.logprobs("model", Some("theirs")));
        assert!(distance(&base, &tuned) > 0.2);
        desk.export("peft", "--output peft").ok();
        assert_eq!(desk.logprobs("model", Some("peft")), tuned);
        for dtype in ["f32", "f16", "bf16"] {
            let export = desk.export("merged", &format!("--dtype {dtype} --output {dtype}")).ok();
            assert!((export["kept"].as_f64().unwrap() - 1.0).abs() < 0.01);
            assert!(distance(&desk.logprobs(dtype, None), &tuned) < 0.02, "{family:?} {dtype}");
        }
        desk.run("eval yes.jsonl --reward exact --max-tokens 2 --model bf16").ok();
    }
}

#[test]
fn a_change_that_rounding_would_lose_is_warned_of() {
    let desk = Desk::with_adapter(Tiny::default(), |adapter| adapter.alpha = 0.04);
    desk.run("adapter import theirs").ok();
    let coarse = desk.export("merged", "--output coarse --dtype bf16");
    assert!(coarse.stderr.contains("rounding to bf16 kept only"), "{}", coarse.stderr);
    assert!(coarse.ok()["kept"].as_f64().unwrap() < 0.9);
    let fine = desk.export("merged", "--output fine");
    assert!(!fine.stderr.contains("warning") && fine.ok()["kept"].as_f64().unwrap() > 0.9);
}

#[test]
fn an_export_has_a_card_and_names_no_path_of_this_machine() {
    let desk = Desk::new();
    desk.amend("model/config.json", json!({ "_name_or_path": desk.path("model") }));
    desk.train("--steps 1 --name parent").ok();
    desk.train("--steps 1 --model parent --name theirs").ok();
    desk.use_byte_level_tokenizer();
    fs::create_dir(desk.path("out")).unwrap();
    for format in FORMATS {
        let export = desk.export(format, &format!("--output out/{format}")).ok();
        let card = fs::read_to_string(desk.path(export["card"].as_str().unwrap())).unwrap();
        for fact in ["# theirs", "model: `model`", "from: `parent`", "on `yes.jsonl`", "% success"] {
            assert!(card.contains(fact), "no `{fact}` in: {card}");
        }
    }
    let here = desk.0.path().file_name().unwrap().to_str().unwrap();
    let mut telling = files(&desk.path("out"));
    telling.retain(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(here));
    // Without it, peft could not find a base model that is a folder.
    assert_eq!(telling, [desk.path("out/peft/adapter_config.json")]);
}

#[test]
fn an_export_replaces_nothing() {
    let desk = Desk::with_adapter(Tiny::default(), |_| {});
    desk.use_byte_level_tokenizer();
    desk.run("adapter import theirs").ok();
    desk.write("out/full/notes", "mine");
    desk.write("out/new.gguf.md", "mine");
    for format in FORMATS {
        for output in ["out/full", "out/full/notes"] {
            desk.export(format, &format!("--output {output}")).fails(2, &["already exists", "--output"]);
        }
        desk.export(format, "--output nowhere/new").fails(2, &["folder does not exist"]);
    }
    desk.export("gguf", "--output out/new.gguf").fails(2, &["new.gguf.md", "already exists"]);
    assert!(files(&desk.path("out")).iter().map(|file| fs::read(file).unwrap()).eq([b"mine", b"mine"]));
    fs::create_dir(desk.path("empty")).unwrap();
    desk.export("ollama", "--output empty/").ok();
    assert_eq!(files(&desk.path("empty")).len(), 3);
}

#[test]
fn an_export_that_cannot_be_right_is_refused_and_leaves_nothing() {
    let desk = Desk::with_adapter(Tiny::default(), |adapter| adapter.alpha = 1e8);
    desk.run("adapter import theirs").ok();
    fs::create_dir(desk.path("out")).unwrap();
    desk.export("merged", "--output out/it --dtype q8_0").fails(2, &["no q8_0", "--format gguf"]);
    desk.export("peft", "--output out/it --dtype f16").fails(2, &["f32", "--dtype is for"]);
    desk.export("gguf", "--output out/it").fails(2, &["tokenizer", "convert_hf_to_gguf.py"]);
    desk.use_byte_level_tokenizer();
    for format in ["merged", "gguf", "ollama"] {
        desk.export(format, "--output out/it --dtype f16").fails(2, &["too large for f16", "--dtype bf16"]);
    }
    assert_eq!(fs::read_dir(desk.path("out")).unwrap().count(), 0);
}

#[test]
fn an_import_keeps_the_meaning_of_a_partial_adapter_with_rslora() {
    let partial = |adapter: &mut TinyAdapter| adapter.weights.retain(|name, _| name.contains("v_proj"));
    let desk = Desk::with_adapter(Tiny::default(), partial);
    desk.amend("theirs/adapter_config.json", json!({ "use_rslora": true, "target_modules": ["v_proj"] }));
    let imported = desk.run("adapter import theirs/ --name mine").ok();
    assert_eq!(json!([imported["name"], imported["rank"], imported["alpha"]]), json!(["mine", 4, 20.0]));
    assert_eq!(imported["base_model"], json!(desk.path("model").canonicalize().unwrap()));
    let tuned = desk.logprobs("model", Some("home/adapters/mine"));
    assert_eq!(tuned, desk.logprobs("model", Some("theirs")));
    assert!(distance(&tuned, &desk.logprobs("model", None)) > 0.1);
    desk.run("eval yes.jsonl --reward exact --max-tokens 2 --model mine").ok();
    desk.run("adapter import theirs --name mine").fails(2, &["already", "--name"]);
}

#[test]
fn an_import_says_when_the_adapter_was_trained_with_another_template() {
    let desk = Desk::with_adapter(Tiny::default(), |_| {});
    for file in ["tokenizer.json", "tokenizer_config.json"] {
        fs::copy(desk.path("model").join(file), desk.path("theirs").join(file)).unwrap();
    }
    assert!(!desk.run("adapter import theirs --name same").stderr.contains("chat template"));
    desk.write("theirs/chat_template.jinja", "say {{ messages[0].content }}");
    assert!(desk.run("adapter import theirs --name other").stderr.contains("chat template"));
}

#[test]
fn an_adapter_that_would_not_mean_here_what_it_meant_there_is_refused() {
    let refuses = |desk: Desk, phrases: &[&str]| {
        desk.run("adapter import theirs").fails(2, phrases);
        assert_eq!(files(&desk.path("home/adapters")).len(), 0);
    };
    for (settings, phrases) in [
        (json!({ "use_dora": true }), ["use_dora", "merge_and_unload"]),
        (json!({ "modules_to_save": ["lm_head"] }), ["modules_to_save", "plain LoRA"]),
        (json!({ "layer_replication": [[0, 2], [1, 2]] }), ["layer_replication", "plain LoRA"]),
        (json!({ "bias": "all" }), ["bias: all", "plain LoRA"]),
        (json!({ "peft_type": "IA3" }), ["peft_type: IA3", "plain LoRA"]),
        (json!({ "task_type": "SEQ_CLS" }), ["SEQ_CLS", "plain LoRA"]),
        (json!({ "init_lora_weights": "pissa_niter_4" }), ["altered base", "Convert"]),
        (json!({ "base_model_name_or_path": "/gone/model" }), ["/gone/model", "base_model_name_or_path"]),
        (json!({ "base_model_name_or_path": "" }), ["not a model", "base_model_name_or_path"]),
    ] {
        let desk = Desk::with_adapter(Tiny::default(), |_| {});
        desk.amend("theirs/adapter_config.json", settings);
        refuses(desk, &phrases);
    }
    let changed = |change: fn(&mut TinyAdapter)| Desk::with_adapter(Tiny::default(), change);
    let for_qwen = changed(|it| *it = Tiny { family: Family::Qwen3, ..Tiny::default() }.adapter(4, 8.0));
    refuses(for_qwen, &["8 of its 28 tensors do not fit", "base model"]);
    refuses(changed(|it| it.weights.clear()), &["no tensors", "Save it again"]);
    refuses(changed(|it| _ = it.weights.pop_first()), &["no tensor", "lora_A"]);
    refuses(
        changed(|it| it.weights.values_mut().for_each(|it| it.values[0] = f32::NAN)),
        &["NaN", "earlier"],
    );
    let with_embedding = changed(|it| {
        let (_, factor) = it.weights.pop_first().unwrap();
        it.weights.insert("base_model.model.model.embed_tokens.lora_embedding_A".into(), factor);
    });
    refuses(with_embedding, &["embed_tokens", "all-linear"]);
    refuses(Desk::new(), &["adapter_config.json", "save_pretrained"]);
}

#[test]
fn remove_deletes_one_adapter_even_if_damaged_and_nothing_outside() {
    let desk = Desk::with_adapter(Tiny::default(), |_| {});
    for name in ["one", "two"] {
        desk.run(&format!("adapter import theirs --name {name}")).ok();
    }
    desk.write("home/adapters/one/adapter_config.json", "{");
    std::os::unix::fs::symlink(desk.path("theirs"), desk.path("home/adapters/linked")).unwrap();
    for name in ["one", "linked"] {
        assert_eq!(desk.run(&format!("adapter remove {name}")).ok()["name"], name);
    }
    for name in ["one", "..", "../../theirs"] {
        desk.run(&format!("adapter remove {name}")).fails(2, &["no adapter"]);
    }
    desk.run("adapter import theirs --name ../out").fails(2, &["cannot be an adapter's name"]);
    assert_eq!(fs::read_dir(desk.path("home/adapters")).unwrap().count(), 1);
    assert_eq!([files(&desk.path("theirs")).len(), files(&desk.path("home/adapters/two")).len()], [2, 2]);
}
