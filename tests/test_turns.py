"""Pausing and resuming rows in the sampler."""

import concurrent.futures
import random
import threading

import jax
import numpy as np
import pytest
from helpers import family_folder, sampler_of

import jaxrl
from jaxrl.episode import Finish, Source
from jaxrl.models import builtin
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.sampling.decode import Decoding, Rows
from jaxrl.sampling.turns import Turns

PROMPTS = [[4, 2, 6], list(range(40, 60))]
# About one token in five ends a turn, half of them as a stop id and half as a stop string.
DECODING = Decoding(48, stop_ids=tuple(range(25)), stop_strings=("3>",))


class Numerals:
    def decode(self, ids):
        return "".join(f"<{token}>" for token in ids)


class Echo:
    """Replies three times, with stop ids among its tokens, each time when `deliver` says."""

    def __init__(self, deliver):
        self.deliver, self.turns = deliver, 0

    def respond(self, ids, text, start):
        if (turns := self.turns) == 3:
            return Finish.STOPPED
        self.turns += 1
        future = concurrent.futures.Future()
        self.deliver(lambda: future.set_result([1, 13, ids[0]][: 1 + turns]))
        return future


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return jaxrl.load_model(family_folder(tmp_path_factory.mktemp("model"), "gemma2"))


def converse(model, partners):
    sampler = sampler_of(model, tokenizer=Numerals())
    return sampler.generate(model.params, PROMPTS, 4, DECODING, jax.random.key(0), partners)


def at_once():
    return [Echo(lambda reply: reply()) for _ in range(8)]


def test_resumed_rows_have_the_logits_of_one_forward_pass(model):
    completions = converse(model, at_once())
    assert max(len(done.spans) for done in completions) == 7
    for row, done in enumerate(completions):
        ids = [token for span in done.spans for token in span.ids]
        assert len(ids) <= 48 and done.spans[-1].source == Source.POLICY
        whole = iter(model.token_logprobs(PROMPTS[row // 4] + ids)[-len(ids) :])
        for place, span in enumerate(done.spans):
            expected = [next(whole) for _ in span.ids]
            assert (span.source, span.turn) == ([Source.POLICY, Source.ENV][place % 2], place // 2)
            if span.source == Source.POLICY:
                np.testing.assert_allclose(span.logp, expected, atol=1e-4)


def test_the_order_in_which_replies_arrive_changes_no_bit(model):
    def bits(completions):
        return [[(s.ids, np.asarray(s.logp).tolist()) for s in done.spans] for done in completions]

    expected = bits(converse(model, at_once()))
    for rng in map(random.Random, range(3)):

        def later(reply, rng=rng):
            threading.Timer(rng.uniform(0, 0.05), reply).start()

        assert bits(converse(model, [Echo(later) for _ in range(8)])) == expected


def test_other_rows_decode_while_one_waits(model):
    """The first reply is held back until another row has had three, so a barrier would time out."""
    progressed, held = threading.Event(), []

    def deliver(reply):
        if not held:
            held.append(None)
            threading.Thread(target=lambda: (held.append(progressed.wait(20)), reply())).start()
            return
        if any(partner.turns == 3 for partner in partners):
            progressed.set()
        reply()

    partners = [Echo(deliver) for _ in range(8)]
    converse(model, partners)
    assert held == [None, True]


def test_sampled_ids_are_never_tokenized_again(tmp_path):
    builtin.write_description(tmp_path, layers=1, width=8, heads=1, words=["ab"])
    tokenizer = Tokenizer(tmp_path)
    (a,), (b,), (merged,) = map(tokenizer.encode, ("a", "b", "ab"))
    tokens, one = np.array([[[0, a, b, 0, 0, 0]]]), np.ones((1, 1), int)
    rows = Rows(tokens, np.zeros(tokens.shape), 2 * one, 0 * one, one > 0, one, one[0])
    turns = Turns([(0, 0)], at_once()[:1], tokenizer, Decoding(5, stop_strings=("ab",)))
    turns.review(rows, one > 0)
    assert [span.ids for span in turns.completions[0, 0].spans] == [[a, b], [1]]
    assert rows.tokens[0, 0, 1:4].tolist() == [a, b, 1] and merged not in rows.tokens
