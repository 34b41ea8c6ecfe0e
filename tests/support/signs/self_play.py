"""Of the papers on self-play, synthesis and search."""

import re

import numpy as np

from signs import shows, some


def played(logs, role, step=None):
    own = (s for s in logs.samples if s.get("role", "solver") == role)
    return [s for s in own if s["step"] == step or (step is None and s["step"] > 0)]


def rates(logs, step):
    """By prompt, for the solver's groups."""
    found = {}
    for sample in played(logs, "solver", step):
        found.setdefault(sample["prompt"], []).append(sample)
    return {k: np.mean([s["correct"] for s in own]) for k, own in found.items()}


def paid(logs, read, rule):
    """Pairs of a proposer's reward and the rule's, for those that wrote a problem of that step."""
    pairs = {}
    for step in range(1, len(logs.steps) + 1):
        solved = rates(logs, step)
        for sample in played(logs, "proposer", step):
            if (question := read(sample["completion"])) in solved:
                pairs.setdefault(question, (sample["reward"], rule(solved[question])))
    return np.array(some(pairs.values()))


def inside(tag):
    return lambda text: (re.findall(f"(?s).*<{tag}>(.*)</{tag}>", text) or [""])[0].strip()


@shows("self_play")
def the_proposer_earns_what_the_solver_fails(logs):
    pairs = paid(logs, inside("question"), lambda rate: 1 - rate)
    assert len(pairs) == logs.last["pool/size"] > 20 and pairs[:, 0].std() > 0.1
    np.testing.assert_allclose(*pairs.T)


@shows("ssp", steps=12)
def questions_that_their_evidence_answers_are_solved(logs):
    assert logs["pool/admitted"].mean() > 0.2 and logs["reward/searches"].min() > 0.5
    assert logs["pool/size"][10] <= 8 < logs["pool/size"][9]
    assert all(0 <= sample["reward"] <= 1 for sample in played(logs, "proposer"))
    assert any(0 < sample["reward"] < 1 for sample in played(logs, "proposer"))


@shows("ssr")
def hard_but_solvable_bugs_earn_most(logs):
    pairs = paid(logs, lambda text: text + "=", lambda s: 1 - 1.8 * s if 0 < s < 1 else -0.8)
    valid = pairs[pairs[:, 0] > -1]
    np.testing.assert_allclose(*valid.T)
    assert len(valid) > 10 and valid[:, 0].max() > 0 and logs["pool/second_order"].sum() > 0
    assert {sample["reward"] for sample in played(logs, "solver")} == {-1, 1}


@shows("seif", steps=16)
def the_instructor_and_the_follower_take_turns(logs):
    assert list(logs.stages()) == [f"{r}_{n}" for n in "123" for r in ("instructor", "follower")]
    for line in logs.steps:
        instructing = line["stage"].startswith("instructor")
        assert ("peers/instructor/loss" in line) == instructing == ("gradient_norm" not in line)
        if instructing:
            earned = line["pool/admitted"] * (1 - line["pool/solved"])
            assert abs(line["roles/proposer/reward"] - earned) < 1e-6 < earned
    assert logs["pool/unsolvable"].max() > 0


@shows("multi_agent_evolve")
def only_well_rated_questions_are_kept(logs):
    assert logs["pool/rejected"].sum() > 0 and logs.last["pool/size"] > 20
    for sample in played(logs, "proposer"):
        sound = re.fullmatch("[0-9]{3,12}=", inside("question")(sample["completion"]))
        assert sound or sample["reward"] <= (2 / 9 + 1) / 3 + 1e-6
    assert max(sample["reward"] for sample in played(logs, "proposer")) > 0.7


@shows("comas", steps=4)
def the_solver_and_the_critic_split_a_reward(logs):
    np.testing.assert_allclose(logs["reward"] + logs["roles/critic/reward"], 1, atol=1e-6)
    assert (abs(logs["reward"] - 0.5) < 0.45).all() and len(played(logs, "judge", 1)) == 4 * 16
    assert logs["peers/second/gradient_norm"].min() > 0 and logs["gradient_norm"].min() > 0


@shows("eva")
def informative_prompts_are_rewritten_and_asked(logs):
    assert (logs["informativeness/chosen"] > logs["informativeness/all"]).all()
    assert logs["pool/asked"][0] == 0 and logs["pool/asked"][-1] >= 13


@shows("sws", steps=22, flags=["eval.every=0"])
def the_rare_skill_is_the_weak_one(logs):
    weak = logs.steps[19].under("weak/")
    assert max(weak, key=weak.get) == "used" and logs["pool/offered"][0] > 50
    assert 0 < logs["pool/admitted"][0] < 1 and logs["pool/rejected"][0] > 0


@shows("clpo")
def rewrites_add_groups_with_a_gradient(logs):
    assert logs["mixed/all"].sum() > 1.3 * logs["mixed/originals"].sum()
    assert (logs["advantage/zero"] == (logs["mixed/all"] == 0)).all()
    assert logs["reward/hard"].max() > 0 and "kl" in logs.last


@shows("socratic_zero", steps=4)
def failures_become_problems_that_a_generator_imitates(logs):
    utilities = np.exp(-((np.arange(9) / 8 - 0.5) ** 2) / 0.08)
    lessons = played(logs, "proposer")
    assert len(lessons) == logs.last["pool/size"] > 10
    assert all(np.isclose(utilities, lesson["reward"]).any() for lesson in lessons)
    assert logs["pairs/count"].min() > 0 and logs["peers/generator/gradient_norm"].min() > 0


def computed_once(logs):
    assert logs["tree/computed"].sum() <= 1.3 * logs["tree/distinct"].sum()
    np.testing.assert_allclose(logs["tokens/sampled"][1:], 16 * logs["tree/sampled"][1:])


@shows("tree_rl", steps=4)
def steps_of_one_path_differ_in_credit(logs):
    computed_once(logs)
    assert logs["advantage/std"].min() > 0 and (logs["tree/solved"] > logs["accuracy"]).all()


@shows("tree_values", "tree_pairs", steps=40, flags=["search.rounds=4"])
def the_head_learns_from_the_trees(logs):
    assert logs["loss"][-4:].mean() < logs["loss"][0] - 0.01 and logs["tree/nodes"].min() > 3


@shows("deepsearch", steps=12)
def hard_problems_get_trees_and_then_their_cached_solutions(logs):
    assert 0 < logs.kept()[0] < 400 and logs["tree/skipped"].sum() > 0 < logs.last["tree/cached"]
    assert logs["tree/computed"].sum() <= 1.3 * logs["tree/distinct"].sum()
    assert logs["tree/leaves"].max() <= 8 and logs["node_value"].min() < 0


@shows("rest_mcts", "alphallm", steps=10)
def right_paths_are_imitated_and_the_values_are_learned(logs):
    assert logs["nll"].min() > 0 and logs["scores/loss"][-1] < logs["scores/loss"][0]
    assert logs["tree/solved"].mean() > logs.start["eval/accuracy"]
    assert any(0 < sample["reward"] < 1 for sample in played(logs, "critic"))


@shows("rest_rl", steps=3)
def prefixes_of_good_solutions_are_asked(logs):
    assert logs["prefixes/added"].min() > 0 and logs["prefixes/dropped"].sum() > 0
    assert logs.last["eval/search/best_of@8"] > logs.last["eval/search/best_of@1"]
    assert logs.last["eval/search/tokens/tree@8"] > logs.last["eval/search/tokens/tree@1"]


@shows("prorag", steps=3)
def steps_have_credit_where_the_outcomes_are_equal(logs):
    assert not logs["advantage/zero"].any() and 0 < logs["reward/steps/score"].min() < 1
    assert any(np.ptp(logs.rewards(step), axis=1).min() == 0 for step in (1, 2, 3))


@shows("bfs_prover", steps=4)
def search_proves_more_and_its_middling_steps_are_imitated(logs):
    assert (logs["proofs/kept"] < logs["proofs/steps"]).any() and logs["nll"].min() > 0
    assert logs.last["eval/plan/proved"] > logs.last["eval/accuracy"] < logs["tree/solved"].mean()


@shows("dsp_plus", steps=1)
def a_sketch_with_a_broken_line_still_helps(logs):
    assert logs.last["eval/plan/proved"] > logs.last["eval/plan/plain/proved"] > 0


@shows("hybrid_reasoning", steps=1)
def every_proof_gives_the_right_answer(logs):
    assert logs.last["eval/formal/accuracy"] == logs.last["eval/formal/proved"]
    assert logs.last["eval/formal/accuracy"] > logs.last["eval/accuracy"]


@shows("econprover", steps=4)
def thinking_is_chosen_and_then_only_the_heads_learn(logs):
    assert logs["pairs/count"].min() > 0 and 0 < logs["reward/thinks"][0] < 1
    assert "peers/hard/gradient_norm" in logs.last and "gradient_norm" not in logs.last
    assert logs.last["eval/heads/spread/pass@6"] > 0 and logs.last["eval/heads/spread/tokens"] > 6


@shows("parallel_r1", steps=12)
def sections_are_required_and_later_paid_for(logs):
    def rewards(step, parallel):
        own = (s for s in played(logs, "solver", step) if s["correct"])
        return {s["reward"] for s in own if ("</Summary>" in s["completion"]) == parallel}

    assert rewards(1, False) == {-1} and 1 in rewards(1, True) and 1.2 in rewards(9, True)
    assert rewards(8, True) == rewards(8, False) == {1}
    assert logs["sampler_gap"].max() > 1e-3


@shows("satori", steps=4)
def restarts_are_paid_for_mending(logs):
    assert logs["restarts/groups"].tolist() == [0, 8, 8, 8] and logs["restart"][1:].all()
    assert max(sample["reward"] for sample in played(logs, "solver")) > 1
    assert logs["restarts/mended"].max() > 0 and "critic/value" in logs.last


@shows("rl_of_thoughts", steps=12, flags=["eval.every=0"])
def only_the_navigator_learns(logs):
    assert logs.last["eval/accuracy"] == logs.start["eval/accuracy"] and not logs["loss"].any()
    assert logs.last["eval/order/learned/return"] > logs.last["eval/order/random/return"]
