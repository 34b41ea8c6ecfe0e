import json

import pytest
from helpers import ROOT, tiny_config

import jaxrl
from jaxrl.pieces import load_module
from jaxrl.recipes import RECIPES
from jaxrl.recipes.catalogue import CATALOGUE
from jaxrl.training.schema import flatten, plain, resolve, storable


def only_long_prompts_vary(completion, source):
    return sum(map(str.isalpha, completion)) / 6 if source == "long" else 0.0


def last_line(recipe, **settings):
    return jaxrl.train(tiny_config(recipe, **settings)).metrics[-1]


def test_dump_sets_the_curriculum_and_nothing_else():
    for name in ("quickstart", "dataset"):
        base, grpo, dump = (
            flatten(plain(jaxrl.load_config(name, r))) for r in ((), "grpo", "dump")
        )
        assert base == grpo
        assert dump == base | {"curriculum.name": "dump"}


def test_dump_moves_to_the_source_that_has_something_to_teach():
    # The policy stays as it is, or it would soon have nothing left to learn there either.
    settings = dict(steps=80, reward=only_long_prompts_vary, optimizer__learning_rate=0.0)
    assert last_line("dump", eval__every=0, **settings)["curriculum/prob/long"] > 0.95


def test_dapo_refills_rejected_groups_and_penalizes_length():
    run = jaxrl.train(tiny_config("dapo", reward=only_long_prompts_vary))
    steps = run.metrics[1:]
    assert all(line["admitted"] * line["rounds"] >= 1 - 1e-6 for line in steps)
    assert max(line["rounds"] for line in steps) > 1
    assert all(line["shaping.overlong"] < 0 and "kl" not in line for line in steps)
    assert not any(line["compiles"] for line in steps[1:])
    assert run.state.reference is None


def test_dapo_gives_up_when_every_group_is_rejected():
    line = last_line("dapo", steps=1, reward=lambda completion: 1.0)
    assert (line["rounds"], line["admitted"], line["loss"]) == (10, 0, 0)


@pytest.mark.slow
def test_rloo_and_dr_grpo_rescale_the_same_first_gradient():
    settings = dict(steps=1, rollout__min_new_tokens=6, loss__kl__weight=0.0)
    norms = {
        name: last_line(name, **settings)["gradient_norm"] for name in ("grpo", "rloo", "dr_grpo")
    }
    assert norms["rloo"] == pytest.approx(norms["dr_grpo"] * 4 / 3, rel=1e-4)
    assert norms["grpo"] > 2 * norms["rloo"]


def test_sft_lowers_the_loss_on_the_answers():
    run = jaxrl.train(tiny_config("sft", steps=20))
    assert run.metrics[-1]["sft/loss"] < run.metrics[1]["sft/loss"] - 1


def test_recipes_compose_in_any_order_or_are_refused_by_name():
    assert resolve(jaxrl.load_config("dataset", "dump,dapo")) == resolve(
        jaxrl.load_config("dataset", "dapo,dump")
    )
    for pair in ("grpo,rloo", "dapo,dr_grpo", "sft,dump"):
        with pytest.raises(jaxrl.JaxrlError, match=pair.replace(",", " and ") + " conflict"):
            jaxrl.load_config("dataset", pair)


def test_the_page_of_papers_is_current():
    generator = load_module(str(ROOT / "scripts/docs/papers.py"))
    assert generator.PAGE.read_text() == generator.page(), "run python scripts/docs/papers.py"
    assert sorted(CATALOGUE) == list(range(1, 268))


def test_every_demo_resolves():
    for name in RECIPES:
        config = resolve(jaxrl.load_config("demo", name))
        assert resolve(json.loads(json.dumps(storable(config)))) == config


def test_orders_of_data_combine_with_sft():
    assert resolve(jaxrl.load_config("dataset", "sft,easy_to_hard")).curriculum.name == "data_order"
