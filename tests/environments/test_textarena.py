"""TextArena's games, against the same games played through TextArena alone, and self-play."""

import random
import re
import signal

import pytest
import textarena
from grading import bytes_tokenizer
from helpers import SUPPORT, assert_same_run, command, kill_when, logged, tiny_config
from worlds import Pile, heard, play

import jaxrl
from jaxrl.clients import Scripted
from jaxrl.environments import make
from jaxrl.episode import Finish
from jaxrl.rollouts.actor import sample
from jaxrl.rollouts.sessions import offered

DICE = "PigDice-v0"


def game(id, seed, models=None, evaluating=False, **settings):
    problem = jaxrl.Problem(">", columns={"seed": seed})
    offer = offered(problem, models or {}) | {"evaluating": evaluating}
    return make(dict(name="textarena", id=id, **settings), **offer)


def test_games_played_in_turns_go_as_each_does_alone_and_leave_the_generator_be():
    moves = random.Random(0).choices(["[roll]", "[hold]"], [3, 1], k=30)
    expected = []
    for seed in range(3):
        theirs = textarena.make(DICE)
        theirs.reset(num_players=2, seed=seed)
        for move in moves:
            theirs.step(move)
        expected.append(theirs.state.logs)
    random.seed(5)
    games = [game(DICE, seed) for seed in range(3)]
    for move in moves:
        for ours in games:
            ours.step(move)
    assert [ours.made._core.state.logs for ours in games] == expected and expected[0] != expected[1]
    assert random.random() == random.Random(5).random()


def test_a_game_for_one_is_won_by_halving():
    secret, guesses, low, high = random.Random(7).randint(1, 20), [], 1, 20
    while secret not in guesses:
        guesses.append(middle := (low + high) // 2)
        low, high = (middle + 1, high) if middle < secret else (low, middle - 1)
    spec, problem = (
        dict(name="textarena", id="GuessTheNumber-v0"),
        jaxrl.Problem(">", columns={"seed": 7}),
    )
    episode = play(spec, ["what?", *(f"<think>[1]</think>[{n}]" for n in guesses)], problem)
    assert [call.ok for call in episode.calls] == [False] + [True] * len(guesses)
    assert episode.calls[-1].reward == 1 and episode.finish == Finish.STOPPED
    assert "between 1 and 20" in bytes_tokenizer().decode(episode.prompt.ids)
    assert not any("between 1 and 20" in text or "what?" in text for text in heard(episode))


def first_free_cell(text):
    return re.findall(r"\[\d\]", text.rpartition("Available Moves")[2])[0]


@pytest.mark.parametrize(
    ("seed", "moves", "reward"), [(0, "436", -1), (0, "426", 1), (1, "48", -1)]
)
def test_an_opponent_takes_the_other_side_in_an_evaluation(seed, moves, reward):
    models, settings = {"rival": Scripted(first_free_cell)}, dict(opponent="rival")
    assert game("TicTacToe-v0", seed, models, **settings).players == 2
    ours = game("TicTacToe-v0", seed, models, evaluating=True, **settings)
    assert ours.players == 1 and f"You are Player {seed}" in ours.reset()
    steps = [ours.step(f"[{move}]") for move in moves]
    assert (steps[-1].reward, steps[-1].terminated) == (reward, True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(id="TicTacTo-v0"), "Did you mean 'TicTacToe-v0'"),
        (dict(id="GuessTheNumber-v0", opponent="rival"), "for one player"),
        (dict(id="TicTacToe-v0", self_play=False), "environment.opponent"),
        (dict(id="TicTacToe-v0", opponent="rival"), "--config.models.rival"),
        (dict(id="ThreePlayerTicTacToe-v0"), "neither one player nor two"),
    ],
)
def test_a_bad_setting_is_refused_by_name(settings, message):
    with pytest.raises(jaxrl.JaxrlError, match=message):
        play(dict(name="textarena", **settings), [])


def self_play(environment, **settings):
    usual = dict(reward="auto", steps=2, tools__turn_tokens=1, rollout__max_new_tokens=32)
    return tiny_config(environment=environment, tools__call_seconds=60, **usual | settings)


def test_both_sides_of_each_game_are_trained_each_against_its_own_baseline():
    seen = []

    def recorded(actor, prompts, key):
        seen.append(sample(actor, prompts, key))
        return seen[-1]

    lines = jaxrl.train(self_play(Pile, rollout__method=recorded)).metrics[1:]
    assert all(line["sampler_gap"] < 1e-4 and line["gradient_norm"] > 0 for line in lines)
    assert [episode.group for episode in seen[0]] == [n for n in range(8) for _ in range(4)]
    for first, second in ((seen[0][n], seen[0][n + 4]) for n in range(32) if n % 8 < 4):
        left, mover = 7, 1
        while left > 0:
            mover = 1 - mover
            side = (first, second)[mover]
            observation, action, *side.spans = side.spans
            assert observation.text == str(left)
            left -= Pile.taken(action.text)
        assert not first.spans and not second.spans
        assert (first.verdict.reward, second.verdict.reward) == ((1, -1), (-1, 1))[mover]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("environment", "settings", "finish"),
    [
        (dict(name=Pile, fails=True), dict(most_faults=1.0), Finish.ERROR),
        (Pile, dict(rollout__max_new_tokens=4), Finish.UNFINISHED),
        (Pile, dict(tools__turns=1, sampler__slots=3, sampler__paused=1), Finish.UNFINISHED),
        (Pile, dict(sampler__slots=1, sampler__paused=1), Finish.STOPPED),
        (Pile, dict(overlap__staleness=1), Finish.STOPPED),
    ],
)
def test_neither_side_is_left_waiting(environment, settings, finish, tmp_path):
    jaxrl.train(self_play(environment, log__samples=32, **settings), tmp_path)
    assert f'"finish": "{finish.name.lower()}"' in (tmp_path / "samples.jsonl").read_text()


@pytest.mark.slow
def test_a_killed_run_of_self_play_with_dice_is_the_undisturbed_run(tmp_path):
    flags = [f"--config={SUPPORT}/dice_config.py"]
    command("train", *flags, f"--workdir={tmp_path}/whole")
    cut = tmp_path / "cut"
    assert kill_when(flags, cut, lambda: logged(cut) >= 4, signal.SIGKILL) == -signal.SIGKILL
    command("train", f"--workdir={cut}")
    assert_same_run(tmp_path / "whole", cut)
    assert all(word in (cut / "samples.jsonl").read_text() for word in ("busted", "banks"))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["dump", "dapo", "ppo", "rloo,asyncflow"])
def test_other_methods_apply_to_self_play_where_one_side_may_never_move(recipe):
    class Short(Pile):
        def step(self, action):
            return ("", -1, True) if self.taken(action) == 1 else super().step(action)

    lines = jaxrl.train(self_play(Short, recipe=recipe, rollout__group=2)).metrics[1:]
    assert len(lines) == 2 and not any(line["unscored"] for line in lines)
    assert any(line.get("gradient_norm", 0) > 0 for line in lines)
