"""What `clotho batch` writes is read by `datasets`, and what Hermes's runner writes is read by Clotho."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from binary import Clotho
from common import MODEL, ROOT, Json
from hermes_batch import PYTHON, HermesBatch
from scripted import Call, Reply, Scripted

TASKS = ["Greet Zürich", "Read the notes", "Greet Zürich", "Just answer"]
CALLS = {
    "Greet": (Call("terminal", {"command": "echo Grüezi; false"}), Call("terminal", {"command": "true"})),
    "Read": (Call("read_file", {"path": "absent.txt", "limit": 5}),),
}


def play(request: Json) -> Reply:
    last = request["messages"][-1]
    calls = CALLS.get(last["content"].split()[0], ()) if last["role"] == "user" else ()
    return Reply(reasoning="A tool will help.", calls=calls) if calls else Reply("Done.", "That is all.")


def write_prompts(file: Path, prompts: list[str]) -> Path:
    file.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
    return file


def lines(file: Path) -> list[Json]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def load(files: list[Path], cache: Path) -> Any:
    from datasets import load_dataset

    # With so small a chunk, the schema comes from the first row alone, as it would in a large file.
    names = [str(file) for file in files]
    return load_dataset("json", data_files=names, split="train", cache_dir=str(cache), chunksize=512)


def test_datasets_reads_every_file_of_a_run_with_unlike_tools(
    clotho: Clotho, upstream: Scripted, tmp_path: Path
) -> None:
    def use_what_is_offered(request: Json) -> Reply:
        if (last := request["messages"][-1])["content"] == "Fail":
            return Reply(finish="error")
        if last["role"] == "tool":
            return Reply("Done.", reasoning="That is all.")
        offered = {tool["function"]["name"] for tool in request["tools"]}
        calls = [call for calls in CALLS.values() for call in calls] + [Call("add", {"amount": 1})]
        return Reply(calls=tuple(call for call in calls if call.name in offered))

    upstream.otherwise = use_what_is_offered
    env = {
        "distribution": "balanced",
        "mcp_servers": {
            "browser": {
                "command": sys.executable,
                "args": [str(ROOT / "checks/mcp_counter.py")],
                "shared": True,
            }
        },
        "rewards": [{"tool_used": "terminal"}, {"word_limit": 3}],
    }
    (tmp_path / "env.yaml").write_text(json.dumps(env))
    dataset = write_prompts(tmp_path / "p.jsonl", [f"Task {nth}" for nth in range(16)] + ["Fail"])
    flags: list[str | Path] = ["--dataset_file", dataset, "--run_name=r", "--output-dir", tmp_path]
    flags += ["--base_url", upstream.url, "--model=m", "--max-retries=0", "--batch_size=3"]
    with clotho.start("batch", *flags, "--env", tmp_path / "env.yaml") as process:
        done = json.loads(process.communicate()[0])
    assert (process.returncode, done["kept"], done["failed_prompts"]) == (1, 16, 1)
    assert set(done["tool_statistics"]) == {"terminal", "read_file", "add"}

    run = tmp_path / "r"
    assert len({tuple(row["toolsets_used"]) for row in lines(run / "trajectories.jsonl")}) > 3
    batches = sorted(run.glob("batch_*.jsonl"))
    assert len(batches) == 6 and len(list(run.glob("*.jsonl"))) == 8
    for files in [batches, *([file] for file in run.glob("*.jsonl"))]:
        loaded = load(files, tmp_path / "cache")
        assert loaded.to_list() == [row for file in files for row in lines(file)]
        assert "Json" not in repr(loaded.features)


def test_hermes_and_clotho_take_the_same_flags_and_we_read_its_files(
    clotho: Clotho, upstream: Scripted, tmp_path: Path
) -> None:
    upstream.otherwise = play
    dataset = write_prompts(tmp_path / "p.jsonl", TASKS)
    flags = [f"--dataset_file={dataset}", "--batch_size=3", "--distribution=terminal_only", "--num_workers=1"]
    hermes = HermesBatch.set_up(tmp_path / "hermes", upstream.url)
    command = [*hermes.command, *flags, "--run_name=theirs"]
    subprocess.run(
        command, cwd=tmp_path, env=hermes.environment, check=True, capture_output=True, timeout=300
    )
    endpoint = ["--base_url", upstream.url, "--model=scripted"]
    clotho.run("batch", *flags, *endpoint, "--run_name=ours", "--output-dir", tmp_path / "data")
    theirs, ours = tmp_path / "data/theirs", tmp_path / "data/ours"

    assert {file.name for file in theirs.iterdir()} <= {file.name for file in ours.iterdir()}
    for name, varying in (
        ("statistics", {"completed_at", "duration_seconds"}),
        ("checkpoint", {"last_updated"}),
    ):
        expected, got = (json.loads((run / f"{name}.json").read_text()) for run in (theirs, ours))
        assert expected.keys() <= got.keys()
        assert all(got[key] == expected[key] for key in expected.keys() - varying - {"run_name"}), name
    merged = theirs / "trajectories.jsonl"
    for expected, got in zip(lines(merged), lines(ours / "trajectories.jsonl"), strict=True):
        for key in "prompt_index", "completed", "partial", "api_calls", "toolsets_used":
            assert got[key] == expected[key], key
        for key in "tool_stats", "tool_error_counts":
            assert got[key].items() <= expected[key].items(), key
        assert got["metadata"].keys() == expected["metadata"].keys() and expected.keys() <= got.keys()
        spoken = [
            [it for it in row["conversations"] if it["from"] in ("human", "gpt")] for row in (got, expected)
        ]
        assert spoken[0] == spoken[1]

    imported = clotho.run("import", merged, *theirs.glob("batch_*.jsonl"))
    # The store holds a conversation once, and two of the tasks are the same.
    assert (imported["added"], imported["known"], imported["skipped"]) == (3, 5, 0)
    stored = {trajectory["title"]: trajectory for trajectory in clotho.trajectories()}
    first, last = stored["Greet Zürich"]["turns"]
    assert [it["arguments"] for it in first["reply"]["tool_calls"]] == [it.arguments for it in CALLS["Greet"]]
    assert [it["tool_call_id"] for it in last["input"]] == [it["id"] for it in first["reply"]["tool_calls"]]
    assert json.loads(last["input"][0]["content"])["output"] == "Grüezi"
    assert (last["reply"]["content"], last["reply"]["reasoning"]) == ("Done.", "That is all.")
    assert all(trajectory["tools"] and not trajectory["faults"] for trajectory in stored.values())


def test_the_distributions_are_those_of_hermes(clotho: Clotho, tmp_path: Path) -> None:
    code = "import json, toolset_distributions as it; print(json.dumps(it.DISTRIBUTIONS))"
    theirs = json.loads(subprocess.check_output([PYTHON, "-c", code], env={"HOME": str(tmp_path)}))
    ours = {it["name"]: it["toolsets"] for it in clotho.run("batch", "--list_distributions")}
    assert ours == {name: it["toolsets"] for name, it in theirs.items()} | {"none": {}}
    for name, it in theirs.items():
        assert next(iter(ours[name])) == max(it["toolsets"], key=it["toolsets"].get), (
            "the one for an empty draw"
        )


@pytest.mark.long
def test_the_best_of_a_real_models_samples_beat_their_mean(clotho: Clotho, tmp_path: Path) -> None:
    flags: list[str | Path] = [
        "--data",
        ROOT / "crates/envs/data/tickets/train.jsonl",
        "--env=tickets",
    ]
    flags += ["--model", MODEL, "--items=12", "--max-tokens=24", "--group-size=8"]
    done = clotho.run("batch", *flags, "--keep-best=1", "--record", "--name=r", "--output-dir", tmp_path)
    print(
        f"reward {done['reward']:.2f} in all {done['rows']} rows, and {done['kept_reward']:.2f} in the best"
    )
    assert done["kept_reward"] > done["reward"] and not done["usage"]["estimated"]
    assert len(load([Path(done["path"])], tmp_path / "cache")) == done["recorded"]["added"] == 12
