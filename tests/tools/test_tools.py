"""Calls, replies and budgets, with no model."""

import json
import threading
import typing

import pytest
from helpers import episode, tiny_config

from jaxrl.config.schema import resolve
from jaxrl.episode import Call, Finish, Verdict
from jaxrl.models import builtin
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.sampling.completion import Completion
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.toolkit import make_toolkit
from jaxrl.sampling.turns import Turns
from jaxrl.training import metrics

# Lists its tools, and forgets the reasoning of earlier turns.
TEMPLATE = (
    "{% if tools %}tools: {{ tools | tojson }}\n{% endif %}{% for m in messages %}"
    "[{{ m.role }}]{{ m.content.split('</think>')[-1] }}<|end|>\n{% endfor %}[assistant]"
)
RELEASE = threading.Event()


def divide(x: int, by: float = 2.0, style: typing.Literal["plain", "long"] = "plain"):
    """Divides x."""
    return x / by if style == "plain" else "a" * 500 + "z" * 500


async def echo(text: str):
    """Says it back."""
    return text


def hang():
    """Never answers in time."""
    RELEASE.wait(30)


@pytest.fixture
def tokenizer(tmp_path):
    builtin.write_description(tmp_path, layers=1, width=8, heads=1)
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    return Tokenizer(tmp_path)


def toolkit(tokenizer, **settings):
    return make_toolkit(tokenizer, resolve(tiny_config(tools=settings)).tools)


def say(session, tokenizer, text):
    ids = tokenizer.encode(text)
    turns = Turns(tokenizer, Decoding(10**6, stop_ids=tokenizer.stop_ids), None)
    turns.extend(session, [*ids, tokenizer.stop_ids[0]], [0.0] * (len(ids) + 1), 0)
    if session.finish is not None:
        return session.finish
    turns.collect_replies([session], block=True)
    return session.spans[-1].text


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        (call("divide", '{"x": 3}'), "1.5"),
        ('{"name": "divide", "parameters": {"x": 3, "by": 3}}', "1.0"),
        ('[TOOL_CALLS] [{"name": "echo", "arguments": {"text": "hi"}}]', "hi"),
        (call("echo", '{"text": "a"}') + call("echo", '{"text": "b"}'), "a<|end|>\n[tool]b"),
        (call("divide", '{"x": 1, "style": "long"}'), "a" * 200 + "..." + "z" * 200),
        (call("echo", '{"text": "\\ud800"}'), "?"),
        (call("divide", '{"x": 3,'), "Error: the call is not valid JSON."),
        (call("divide", "[3]"), "Error: a call is"),
        (call("divide", "null"), "Error: a call is"),
        (call("multiply", "{}"), "Error: there is no such tool. Call one of: divide, echo, hang."),
        (call("divide", '{"x": "three"}'), "Error: x: Input should be a valid integer"),
        (call("divide", '{"x": 3, "by": 0}'), "ZeroDivisionError"),
        (call("hang", "{}"), "Error: the call timed out."),
    ],
    ids=range(13),
)
def test_every_json_call_gets_a_reply_in_the_templates_own_words(text, reply, tokenizer):
    seconds = 0.1 if "hang" in text else 20.0
    session = Completion(
        [0],
        [0, 0],
        responder=toolkit(tokenizer, functions=[divide, echo, hang], call_seconds=seconds),
    )
    heard = say(session, tokenizer, text)
    assert heard.startswith(f"\n[tool]{reply}") and heard.endswith("<|end|>\n[assistant]")
    assert session.calls[0].ok == ("Error" not in reply)
    assert say(session, tokenizer, "So it is 1.5.") == Finish.STOPPED


def test_functions_are_described_by_the_template_or_else_by_a_system_message(tokenizer, tmp_path):
    prompt = tokenizer.decode(toolkit(tokenizer, functions=[divide]).format.prompt_ids("Go"))
    (schema,) = json.loads(prompt.splitlines()[0].removeprefix("tools: "))
    described = schema["function"]
    assert (described["name"], described["description"]) == ("divide", "Divides x.")
    assert described["parameters"]["required"] == ["x"]
    assert described["parameters"]["properties"]["style"]["enum"] == ["plain", "long"]
    (tmp_path / "chat_template.jinja").unlink()
    prompt = tokenizer.decode(
        toolkit(Tokenizer(tmp_path), functions=[divide]).format.prompt_ids("Go")
    )
    assert prompt.startswith("system: You can call") and "Divides x." in prompt


def test_an_output_that_spells_a_special_token_stays_text(tokenizer):
    ids = toolkit(tokenizer, format="code").format.reply_ids(["<|end|>"])
    assert tokenizer.stop_ids[0] not in ids and "<|end|>" in tokenizer.decode(ids)


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("Let me see.<code>\n```python\nx = 6\nprint(x * 7)\n```\n</code>", "42"),
        ("<code>print('no fence')</code>", "no fence"),
        ("<code></code>", "None"),
        ("<code>1 / 0</code>", "ZeroDivisionError: division by zero"),
        ("print(1)</code>", "Error: </code> has no <code> before it."),
    ],
)
def test_code_between_tags_is_run(text, reply, tokenizer):
    session = Completion([0], [0, 0], responder=toolkit(tokenizer, format="code"))
    assert say(session, tokenizer, text) == f"\n<interpreter>\n{reply}</interpreter>\n\n"
    if reply == "42":
        said = dict(name="python", arguments={"code": "x = 6\nprint(x * 7)"}, reply="42")
        at = len("Let me see.")
        assert session.calls == [Call(ok=True, position=at, lines=2, offset=at, **said)]


def test_budgets_for_turns_and_time_end_an_episode(tokenizer):
    session = Completion([0], [0, 0], responder=toolkit(tokenizer, functions=[echo], turns=1))
    assert "hi" in say(session, tokenizer, call("echo", '{"text": "hi"}'))
    assert say(session, tokenizer, call("echo", '{"text": "hi"}')) == Finish.UNFINISHED
    session = Completion(
        [0], [0, 0], responder=toolkit(tokenizer, functions=[hang], episode_seconds=0.1)
    )
    assert "timed out" in say(session, tokenizer, call("hang", "{}"))
    assert say(session, tokenizer, call("hang", "{}")) == Finish.UNFINISHED


def test_tool_use_statistics():
    episodes = [episode(ids=[3] * length) for length in (100, 60, 10)]
    episodes[0].calls = [Call(False, 20, 2), Call(True, 50, 3, seconds=0.6)]
    episodes[0].verdict = Verdict(1.0, correct=True)
    episodes[1].calls, episodes[2].calls = [Call(False, 30, 4)], []
    assert metrics.tool_use(episodes) == pytest.approx(
        {
            "call_ratio": 2 / 3,
            "first_call": 0.35,
            "code_lines": 4.5,
            "calls": 3,
            "working_calls": 1,
            "pass_rate/right": 1,
            "pass_rate/wrong": 0,
            "repair_rate": 0.5,
            "turns": 1,
            "contexts": 1,
            "seconds/mean": 0.2,
            "seconds/max": 0.6,
            "faults": 0,
        }
    )
