"""An ordinary Tinker script, with the SDK's defaults. It prints what it saw, as JSON.

Its arguments are the server's URL, the base model, and a folder of packages that has torch.
"""

import io
import json
import sys
import tarfile
import urllib.request
from typing import Any

URL, MODEL, PACKAGES = sys.argv[1:]
sys.path.append(PACKAGES)

import tinker  # noqa: E402
import torch  # noqa: E402
from tinker import types  # noqa: E402

service = tinker.ServiceClient(base_url=URL, api_key="tml-local")
rest = service.create_rest_client()
trainer = service.create_lora_training_client(MODEL)
tokenizer = trainer.get_tokenizer()
prompt, reply = tokenizer.encode("The password is"), tokenizer.encode(" purple giraffe.")
tokens, mask = prompt + reply, [0.0] * (len(prompt) - 1) + [1.0] * len(reply)
ADAM = types.AdamParams(learning_rate=3e-4)


def datum(**inputs: Any) -> types.Datum:
    text = types.ModelInput.from_ints(tokens[:-1])
    return types.Datum(model_input=text, loss_fn_inputs={"target_tokens": tokens[1:], **inputs})


def learn(client: tinker.TrainingClient) -> float:
    passed, stepped = client.forward_backward([datum(weights=mask)], "cross_entropy"), client.optim_step(ADAM)
    stepped.result()
    return passed.result().metrics["loss:sum"]


def score(client: tinker.TrainingClient, **inputs: Any) -> list[float]:
    output = client.forward([datum(**{"weights": mask} | inputs)], "cross_entropy").result()
    return output.loss_fn_outputs[0]["logprobs"].tolist()


def say(sampler: tinker.SamplingClient) -> str:
    params = types.SamplingParams(max_tokens=8, temperature=0, stop=["."])
    (sequence,) = sampler.sample(types.ModelInput.from_ints(prompt), 1, params).result().sequences
    return tokenizer.decode(sequence.tokens)


def download(url: str) -> bytes:
    with urllib.request.urlopen(url) as response:
        return response.read()


seen: dict[str, Any] = {"version": tinker.__version__}
seen["base"] = say(service.create_sampling_client(base_model=MODEL))
seen["losses"] = [learn(trainer) for _ in range(2)]
state = trainer.save_state("halfway").result().path
seen["saved"] = score(trainer)
seen["losses"] += [learn(trainer) for _ in range(6)]

sampler = trainer.save_weights_and_get_sampling_client()
named = trainer.save_weights_for_sampler("final").result().path
seen["tuned"] = [say(sampler), say(service.create_sampling_client(model_path=named))]
seen["trainer"] = score(trainer)
seen["sampler"] = sampler.compute_logprobs(types.ModelInput.from_ints(tokens)).result()
seen["tokens"] = tokens

seen["reloaded"] = score(service.create_training_client_from_state(state))
resumed = service.create_training_client_from_state_with_optimizer(state)
seen["resumed"] = [learn(resumed) for _ in range(3)]

# On policy, these all have the gradient of cross-entropy. The rate is 0, so that the weights stay.
on_policy = datum(logprobs=score(resumed), advantages=mask)
seen["norms"] = {}
for loss in ["cross_entropy", "importance_sampling", "ppo", "cispo", "dro", "custom"]:
    if loss == "custom":
        resumed.forward_backward_custom(
            [datum(weights=mask)], lambda _, logprobs: (-logprobs[0] @ torch.tensor(mask), {})
        ).result()
    else:
        resumed.forward_backward(
            [datum(weights=mask) if loss == "cross_entropy" else on_policy], loss
        ).result()
    (seen["norms"][loss],) = resumed.optim_step(types.AdamParams(learning_rate=0)).result().metrics.values()

# Eight targets a position, mostly zeros, which the SDK may send as a sparse tensor.
wide = torch.zeros(len(mask), 8, dtype=torch.int64)
wide[:, 3] = torch.tensor(tokens[1:])
seen["wide"] = [row[3] for row in score(trainer, target_tokens=wide, weights=(wide > 0).float())]

# More data than one request holds, which the SDK sends out of order.
one = types.Datum(
    model_input=types.ModelInput.from_ints(tokens[:1]),
    loss_fn_inputs={"target_tokens": tokens[1:2], "weights": [1.0]},
)
seen["chunked"] = trainer.forward([one] * 1030, "cross_entropy").result().metrics["loss:sum"] / 1030

if hasattr(rest, "get_checkpoint_archive_url_from_tinker_path"):
    archive = download(rest.get_checkpoint_archive_url_from_tinker_path(named).result().url)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        seen["files"] = tar.getnames()
else:
    external = trainer.save_weights_external("final").result().path
    urls = rest.get_external_weights_urls(external).result().urls
    seen["files"] = [name for name, url in urls.items() if download(url)]
rest.delete_checkpoint_from_tinker_path(state).result()
run = rest.get_training_run_by_tinker_path(named).result().training_run_id
seen["kept"] = [it.checkpoint_id for it in rest.list_checkpoints(run).result().checkpoints]
seen["path"] = named
print(json.dumps(seen))
