"""What each release stored, which every later one must open, resume and export.

Never write these folders again: after a change of format, add a migration and another folder.
"""

import json
import shutil

import numpy as np
import pytest
from helpers import TESTS, read_lines

import jaxrl
from jaxrl.cli.main import main

RELEASES = sorted((TESTS / "data" / "released").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def expected(stored):
    """For each run, the log-probabilities of some ids, as that release gave them."""
    return json.loads((stored / "expected.json").read_text())


def test_its_runs_open_and_export(stored, tmp_path):
    for number, (run, known) in enumerate(expected(stored).items()):
        output = tmp_path / str(number)
        assert main(["export", f"--workdir={stored / run}", f"--output={output}"]) == 0
        for path in (stored / run, output):
            found = jaxrl.load_model(path).token_logprobs(known["ids"])
            np.testing.assert_allclose(found, known["logprobs"], atol=1e-4)


def test_its_runs_resume(stored):
    for run, known in expected(stored).items():
        before = read_lines(stored / run / "metrics.jsonl")
        steps = before[-1]["step"] + 1
        assert main(["train", f"--workdir={stored / run}", f"--config.steps={steps}"]) == 0
        *kept, _, last = read_lines(stored / run / "metrics.jsonl")
        assert kept == before[:-1] and last["step"] == steps
        # This step's episodes were in flight, so its figures depend on no new random draw.
        for key, value in known["next"].items():
            assert last[key] == pytest.approx(value, abs=1e-4), key


def test_its_comparison_opens(stored):
    results = json.loads((stored / "comparison" / "results.json").read_text())
    assert main(["compare", f"--workdir={stored / 'comparison'}"]) == 0
    again = json.loads((stored / "comparison" / "results.json").read_text())
    assert [(row["recipe"], row["iqm"]) for row in again] == [
        (row["recipe"], row["iqm"]) for row in results
    ]


def test_a_key_that_a_run_lacks_takes_its_default(stored):
    run = stored / next(iter(expected(stored)))
    config = json.loads((run / "config.json").read_text())
    del config["search"], config["curriculum"]["window"]
    (run / "config.json").write_text(json.dumps(config))
    assert main(["train", f"--workdir={run}"]) == 0
