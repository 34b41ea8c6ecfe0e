"""lm-evaluation-harness on local tasks, through our model and through transformers."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import SMOLLM, tiny_config, write_lines

import jaxrl

pytestmark = pytest.mark.slow

CITIES = dict(
    France="Paris", Japan="Tokyo", Peru="Lima", Kenya="Nairobi", Norway="Oslo", Laos="Vientiane"
)
ASKED = "Q: What is the capital of {{country}}?\nA:"
TASKS = dict(
    pick=dict(
        output_type="multiple_choice",
        doc_to_text=ASKED,
        doc_to_choice=list(CITIES.values()),
        doc_to_target="place",
    ),
    finish=dict(
        output_type="loglikelihood",
        doc_to_text="The capital of {{country}} is",
        doc_to_target=" {{city}}",
    ),
    write=dict(
        output_type="generate_until",
        doc_to_text=ASKED,
        doc_to_target="city",
        generation_kwargs=dict(until=["\n", "."], max_gen_toks=12),
        metric_list=[dict(metric="exact_match", regexes_to_ignore=["^ ", "The capital .* is "])],
    ),
    read=dict(output_type="loglikelihood_rolling", doc_to_text="", doc_to_target="story"),
)


@pytest.fixture
def tasks(tmp_path):
    pytest.importorskip("lm_eval")
    rows = [
        dict(
            country=country,
            city=city,
            place=n,
            story=f"{city} is in {country}, café ☕. " * 4 * (n + 1),
        )
        for n, (country, city) in enumerate(CITIES.items())
    ]
    files = dict(data_files=dict(test=str(write_lines(tmp_path / "rows.jsonl", rows))))
    data = dict(dataset_path="json", dataset_kwargs=files | {"cache_dir": str(tmp_path)})
    (folder := tmp_path / "tasks").mkdir()
    for name, task in TASKS.items():
        (folder / f"{name}.yaml").write_text(
            json.dumps(task | data | dict(task=name, test_split="test"))
        )
    return folder


def scored(model, folder, **settings):
    import lm_eval
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_path=str(folder), include_defaults=False)
    settings |= dict(task_manager=manager, bootstrap_iters=0)
    return lm_eval.simple_evaluate(model, tasks=list(TASKS), **settings)


def assert_same_scores(ours, theirs):
    for name in TASKS:
        numbers = {k: x for k, x in theirs["results"][name].items() if isinstance(x, float)}
        assert numbers and {k: ours["results"][name][k] for k in numbers} == pytest.approx(
            numbers, rel=1e-3
        )
        own, other = ([x["resps"] for x in side["samples"][name]] for side in (ours, theirs))
        if name == "write":
            assert own == other
        else:
            np.testing.assert_allclose(np.array(own, float), np.array(other, float), 1e-4, 1e-3)


@pytest.mark.parametrize("chat", [False, True])
def test_smollm_gets_the_scores_that_it_gets_through_transformers(tasks, chat):
    from lm_eval.models.huggingface import HFLM

    from jaxrl.lm_eval import HarnessModel

    # Short enough that the stories take several windows, and the chats lose their start.
    models = (
        HarnessModel(SMOLLM, max_length=64),
        HFLM(SMOLLM, dtype="float32", max_length=64, device="cpu"),
    )
    ours, theirs = (scored(model, tasks, apply_chat_template=chat) for model in models)
    assert_same_scores(ours, theirs)
    assert chat or ours["results"]["pick"]["acc,none"] > 0.5


def test_the_command_scores_a_run_as_transformers_scores_its_export(tasks, tmp_path):
    from lm_eval.models.huggingface import HFLM

    jaxrl.train(tiny_config(steps=2), tmp_path / "run")
    words = ["export", f"--workdir={tmp_path}/run", f"--output={tmp_path}/model"]
    subprocess.run([sys.executable, "-m", "jaxrl", *words], check=True)
    words = ["--model=jaxrl", f"--model_args=pretrained={tmp_path}/run", "--tasks=pick,finish,read"]
    words += [f"--include_path={tasks}", f"--output_path={tmp_path}/scores"]
    subprocess.run([sys.executable, "-m", "jaxrl.lm_eval", *words], check=True)
    (path,) = (tmp_path / "scores").rglob("results*.json")
    ours = json.loads(path.read_text())["results"]
    theirs = scored(HFLM(str(tmp_path / "model"), dtype="float32", device="cpu"), tasks)["results"]
    for name, metric in [("pick", "acc"), ("finish", "perplexity"), ("read", "bits_per_byte")]:
        key = f"{metric},none"
        assert ours[name][key] == pytest.approx(theirs[name][key], rel=1e-3)
