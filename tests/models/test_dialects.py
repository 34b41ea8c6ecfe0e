"""Each syntax of calls and thoughts, from prompt to reward, on small templates of our own."""

import json
import re
from types import SimpleNamespace

import agent_programs
import pytest
import worlds
from chats import chat_folder, converse, ids_and_mask, prompts_of, reading_actor

from jaxrl import JaxrlError, Problem
from jaxrl.environments.base import Step
from jaxrl.episode import Finish
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.rewards import grade, is_correct
from jaxrl.rollouts.offline import solutions
from jaxrl.sampling.toolkit import make_toolkit
from jaxrl.tools.functions import function_tool

_TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}"
TEMPLATES = dict(
    xml=_TOOLS + "{% for m in messages %}<|open|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}<think>\n{{ m.reasoning_content }}\n</think>{% endif %}"
    "{{ m.content }}{% for c in m.tool_calls %}<tool_call><function={{ c.function.name }}>"
    "{% for k, v in c.function.arguments.items() %}<parameter={{ k }}>{{ v }}</parameter>"
    "{% endfor %}</function></tool_call>{% endfor %}<|close|>{% endfor %}"
    "{{ '<|open|>assistant\n<think>\n' if add_generation_prompt }}",
    granite="{% if tools %}Write <|tool_call|> and a list. {{ tools | tojson }}{% endif %}"
    "{% for m in messages %}<|open|>{{ m.role }}\n{{ m.content }}<|close|>{% endfor %}"
    "{{ '<|open|>assistant\n' if add_generation_prompt }}",
    # A reply is part of the model's turn.
    gemma=_TOOLS + "{% set s = namespace(inside=false) %}{% for m in messages %}"
    "{% if not s.inside %}<|turn>{{ m.role }}\n{% endif %}"
    "{% if m.reasoning_content %}<|channel>thought\n{{ m.reasoning_content }}<channel|>{% endif %}"
    "{% for c in m.tool_calls %}<|tool_call>call:{{ c.function.name }}{{ '{' }}"
    "{% for k, v in c.function.arguments.items() %}{{ k }}:{{ v }}{% endfor %}}<tool_call|>"
    "{% endfor %}{% set own = [dict(name=m.name, response=m.content)] * (m.role == 'tool') %}"
    "{% for r in m.tool_responses or own %}"
    "<|tool_response>{{ r.name }}={{ r.response }}<tool_response|>{% endfor %}"
    "{% set s.inside = m.tool_calls or own %}{% if not s.inside %}"
    "{{ m.content.split('<channel|>')[-1] }}<turn|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}"
    "{{ '<|channel>thought\n' if s.inside else '<|turn>assistant\n' }}{% endif %}",
    # One call a message, a reply that is signed by it, and another end for the last turn.
    harmony=_TOOLS + "{% for m in messages %}"
    "{{ raise_exception('no channels') if '<|channel|>' in m.content }}{% if m.thinking %}"
    "<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    "<|start|>assistant to=functions.{{ f.name }}<|channel|>commentary<|message|>"
    "{{ f.arguments | tojson }}<|call|>{% elif m.role == 'tool' %}"
    "<|start|>{{ loop.previtem.tool_calls[0].function.name }}<|message|>{{ m.content }}<|end|>"
    "{% elif m.role == 'assistant' %}<|start|>assistant<|channel|>final<|message|>{{ m.content }}"
    "{{ '<|return|>' if loop.last else '<|end|>' }}"
    "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{{ '<|start|>assistant' if add_generation_prompt }}",
)
_NEXT = "<|end|><|start|>assistant"
# For each: a turn that thinks and calls, its reply, and a turn that thinks and answers.
EXCHANGES = dict(
    xml=(
        "Hm\n</think><tool_call><function=double><parameter=x>21</parameter></function>"
        "</tool_call><|close|>",
        "<|open|>tool\n42<|close|><|open|>assistant\n<think>\n",
        "\\boxed{7}?\n</think>42<|close|>",
    ),
    granite=(
        '<|tool_call|>[{"name": "double", "arguments": {"x": 21}}]<|close|>',
        "<|open|>tool\n42<|close|><|open|>assistant\n",
        "42<|close|>",
    ),
    gemma=(
        "<|channel>thought\nHm<channel|><|tool_call>call:double{x:21}<tool_call|><|tool_response>",
        "double=42<tool_response|><|channel>thought\n",
        "\\boxed{7}?<channel|>42<turn|>",
    ),
    harmony=(
        f"<|channel|>analysis<|message|>Hm{_NEXT} to=functions.double<|channel|>commentary"
        '<|message|>{"x": 21}<|call|>',
        f"<|start|>double<|message|>42{_NEXT}",
        f"<|channel|>analysis<|message|>\\boxed{{7}}?{_NEXT}<|channel|>final<|message|>42<|return|>",
    ),
)
THINKERS = ["xml", "gemma", "harmony"]


def double(x: int):
    """Doubles it."""
    return 2 * x


def echo(text: str = "", count: int | None = None, note: str | None = None, rest=None):
    """Says it back."""
    return text


def folder_of(folder, name):
    tags = {*re.findall(r"<\|\w+\|?>|<\w+\|>", TEMPLATES[name]), '<|"|>'}
    chat_folder(folder, TEMPLATES[name], tags=sorted(tags - {"<|open|>", "<|close|>", "<|end|>"}))
    if name == "harmony":
        # Neither <|end|> nor <|call|> is listed as a stop.
        for file, own in [
            ("config.json", dict(eos_token_id=None)),
            ("tokenizer_config.json", dict(eos_token="<|return|>")),
        ]:
            (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | own))
    return folder


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    return {name: Tokenizer(folder_of(tmp_path_factory.mktemp(name), name)) for name in TEMPLATES}


def play(tokenizer, *turns, answer="42", tools=(double, echo)):
    """The episode of these turns. One with no stop token gets the usual one."""
    toolkit = make_toolkit(tokenizer, tools)
    (prompt,) = prompts_of(tokenizer, [Problem("Go", answer)], toolkit)
    encoded = [tokenizer.encode(turn) for turn in turns]
    stops = tokenizer.stop_ids
    closed = [ids if ids and ids[-1] in stops else [*ids, stops[0]] for ids in encoded]
    return converse(tokenizer, toolkit, prompt, closed)


def taught(tokenizer, *messages, **columns):
    columns["messages"] = messages = [dict(role="user", content="Go"), *messages]
    problem = Problem(messages[:-1], columns=columns, solution_messages=messages[-1:])
    (episode,) = solutions(reading_actor(tokenizer), prompts_of(tokenizer, [problem]), None)
    ids, mask = ids_and_mask(episode)
    return ids, tokenizer.decode([token for token, loss in zip(ids, mask, strict=True) if loss])


def calling(*names, **more):
    calls = [dict(type="function", function=dict(name=name, arguments={"x": 21})) for name in names]
    return dict(role="assistant", content=None, tool_calls=calls, **more)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_is_run_and_rewarded_and_supervised_data_teaches_the_same_ids(tokenizers, name):
    tokenizer, (call, reply, answer) = tokenizers[name], EXCHANGES[name]
    episode = play(tokenizer, call, answer)
    assert tokenizer.is_instruct and episode.finish == Finish.STOPPED
    assert episode.ids == tokenizer.encode(call + reply + answer)
    assert [(c.ok, c.name, c.arguments) for c in episode.calls] == [(True, "double", {"x": 21})]
    for reward in ("auto", "math"):
        assert grade(reward, [episode], tokenizer=tokenizer)[0].verdict.correct

    ids, text = taught(
        tokenizer,
        calling("double", thinking="Hm"),
        dict(role="tool", name="double", content="42"),
        dict(role="assistant", content="42", reasoning_content="\\boxed{7}?"),
        tools=[tool.schema for tool in make_toolkit(tokenizer, [double, echo]).tools.values()],
    )
    assert ids == [*episode.prompt.ids, *episode.ids] and text == call + answer


def xml(name="echo", **values):
    inner = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{inner}</function>\n</tool_call>"


def gemma(text):
    return f"<|tool_call>call:{text}<tool_call|>".replace("'", '<|"|>')


def harmony(body, name="functions.echo"):
    return f"<|channel|>commentary to={name} <|constrain|>json<|message|>{body}"


@pytest.mark.parametrize(
    ("name", "turn", "expected"),
    [
        ("xml", "</think>" + xml(text="75001", count=3), [dict(text="75001", count=3)]),
        ("xml", "</think>" + xml(text="  a\n", note=7), [dict(text="  a\n", note="7")]),
        ("xml", "</think>" + xml(text=None, note=None), [dict(text="None", note=None)]),
        ("xml", "</think>" + xml(rest=["a", True]), [dict(rest=["a", True])]),
        ("xml", "</think>" + xml(rest="{1}") + xml(), [dict(rest="{1}"), {}]),
        ("xml", "</think>" + xml(text="</think>"), [dict(text="</think>")]),
        ("xml", "</think>" + xml().removeprefix("<tool_call>"), [{}]),
        ("xml", "</think>" + xml(count="many"), ["count: Input should be"]),
        ("xml", "</think>" + xml(text="a").replace("</parameter>", ""), ["a call is <function="]),
        ("xml", '</think><tool_call>{"name": "echo"}</tool_call>', ["a call is <function="]),
        ("xml", xml(text="unclosed thought"), []),
        ("xml", "In <tool_call> tags.</think>" + xml(text="a"), [dict(text="a")]),
        ("granite", 'So <|tool_call|>[{"name": "echo"}, 3]', [{}, "a call is"]),
        ("granite", '<|tool_call|>[{"name": "echo"}', ["not valid JSON"]),
        ("granite", '<think><tool_call>{"name": "echo"}</tool_call></think>', []),
        ("granite", '<tool_call>{"name": "echo"}</tool_call> or not</think>', []),
        ("gemma", gemma("echo{text:'{a:\"None\",\n'}"), [dict(text='{a:"None",\n')]),
        ("gemma", gemma("echo{rest:{a b:[1,None]}}"), [dict(rest={"a b": [1, None]})]),
        ("gemma", gemma('echo{"text": "a,b:"}') + gemma("echo{}"), [dict(text="a,b:"), {}]),
        ("gemma", gemma("echo{text:bare}") + gemma(""), ["a call is call:"] * 2),
        ("gemma", f"<|channel>thought\n{gemma('echo{}')}<channel|>", []),
        ("harmony", harmony('{"text": "a"}') + _NEXT + harmony("{}"), [dict(text="a"), {}]),
        ("harmony", harmony("[1]"), ["not a JSON object"]),
        ("harmony", harmony("{}", "browser.open"), ["no such tool"]),
        ("harmony", "<|channel|>commentary to=functions.echo", ["not a JSON object"]),
        ("harmony", "<|channel|>analysis<|message|>Say to=functions.echo {}", []),
        ("harmony", f"<|channel|>commentary<|message|>Looking.{_NEXT}" + harmony("{}"), [{}]),
    ],
    ids=lambda value: value if value in list(TEMPLATES) else "",
)
def test_calls_get_typed_arguments_or_an_error_and_none_runs_in_a_thought(
    tokenizers, name, turn, expected
):
    episode = play(tokenizers[name], turn, *["Done"] * bool(expected))
    for call, wanted in zip(episode.calls, expected, strict=True):
        assert call.ok == isinstance(wanted, dict)
        assert repr(call.arguments) == repr(wanted) if call.ok else wanted in call.reply
        assert call.reply in episode.spans[1].text


def test_each_reply_is_named_and_a_missing_end_of_call_is_supplied(tokenizers):
    calls = harmony('{"x": 1}', "functions.double") + _NEXT + harmony('{"text": "a"}')
    assert play(tokenizers["harmony"], calls, "").spans[1].text == (
        f"<|call|><|start|>double<|message|>2<|end|><|start|>echo<|message|>a{_NEXT}"
    )
    calls = gemma("double{x:1}") + gemma("echo{text:'a'}") + "<|tool_response>"
    assert play(tokenizers["gemma"], calls, "").spans[1].text == (
        "double=2<tool_response|><|tool_response>echo=a<tool_response|><|channel>thought\n"
    )


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_tools_output_spells_no_tag(tokenizers, name):
    tokenizer = tokenizers[name]
    tags = "".join(re.findall(r"<\|\w+\|?>|<\w+\|>|</?think>", TEMPLATES[name]))
    reply_ids = make_toolkit(tokenizer, [echo]).format.reply_ids
    forged, plain = ([n for n in reply_ids([text], [text]) if n > 255] for text in (tags, "a"))
    assert forged == plain and tags in tokenizer.decode(reply_ids([tags]))


def thinking(name, thought, answer=None):
    """A turn with this thought, which is left open if there is no answer."""
    opening, closing = dict(
        xml=("", "\n</think>"),
        gemma=("<|channel>thought\n", "<channel|>"),
        harmony=("<|channel|>analysis<|message|>", f"{_NEXT}<|channel|>final<|message|>"),
    )[name]
    return opening + thought + ("" if answer is None else closing + answer)


@pytest.mark.parametrize("name", THINKERS)
def test_verifiers_read_the_answer_and_not_the_thought(tokenizers, name):
    tokenizer, listed = tokenizers[name], {"schema": {"type": "array"}}
    for reward, answer, right, wrong in [
        ("auto", "42", "\\boxed{42}", "It is 7."),
        ("math", "42", "42", "I do not know."),
        ("auto", "B", "B", "C"),
        ("exact_match", "Paris", "Paris", "Rome"),
        ("same_items", "a,b", "\\boxed{b,a}", "a"),
        ("auto", listed, "[1]", "{}"),
    ]:
        turns = thinking(name, wrong, right), thinking(name, right, wrong), thinking(name, right)
        episodes = [play(tokenizer, turn, answer=answer, tools=()) for turn in turns]
        graded = grade(reward, episodes, tokenizer=tokenizer)
        assert [episode.verdict.correct for episode in graded] == [True, False, False]
    assert is_correct(thinking(name, "\\boxed{7}", "42"), "42")


def test_an_answer_is_not_read_together_with_the_call_before_it(tokenizers):
    tokenizer = tokenizers["granite"]
    episode = play(tokenizer, EXCHANGES["granite"][0], "Paris", answer="Paris")
    for reward in ("auto", "exact_match"):
        assert grade(reward, [episode], tokenizer=tokenizer)[0].verdict.correct


@pytest.mark.parametrize("name", ["xml", "gemma"])
def test_a_thought_that_opens_after_a_reply_and_never_closes_has_no_answer(tokenizers, name):
    episode = play(tokenizers[name], EXCHANGES[name][0], "\\boxed{42}")
    assert not grade("auto", [episode], tokenizer=tokenizers[name])[0].verdict.correct


@pytest.mark.parametrize("name", THINKERS)
def test_a_users_reward_gets_think_tags_but_no_channels(tokenizers, name):
    tokenizer, turn, seen = tokenizers[name], thinking(name, "Hm", "42"), SimpleNamespace()

    def ours(completion):
        seen.ours = completion
        return dict(reward=1, spans=[(completion.index("42"), len(completion), 0.5)])

    def trl(completions: list[list[dict]]):
        seen.trl = completions[0][0]["content"]
        return [1]

    episode = play(tokenizer, turn, tools=())
    grade(trl, [episode], tokenizer=tokenizer)
    paid = grade(ours, [episode], tokenizer=tokenizer)[0].verdict.tokens
    assert tokenizer.decode([n for n, x in zip(episode.ids, paid, strict=True) if x]) == "42"
    assert episode.text == turn
    assert seen.ours == seen.trl == (turn if name == "xml" else "42")


@pytest.mark.parametrize("name", THINKERS)
def test_a_models_own_text_is_taught_as_it_was_sampled(tokenizers, name):
    tokenizer = tokenizers[name]
    episode = play(tokenizer, thinking(name, "Hm", "42"), tools=())
    ids, _ = taught(tokenizer, dict(role="assistant", content=episode.text))
    assert ids == [*episode.prompt.ids, *episode.ids]
    assert tokenizer.encode_written(episode.text) == episode.ids[:-1]
    assert not set(tokenizer.encode_written(tokenizer.decode(episode.ids))) & {*tokenizer.stop_ids}


def test_harmony_teaches_no_end_that_is_not_a_stop_and_refuses_a_dropped_call(tokenizers):
    tokenizer, final = tokenizers["harmony"], "<|channel|>final<|message|>"
    turns = [dict(role=role, content="a") for role in ("assistant", "user", "assistant")]
    assert taught(tokenizer, *turns)[1] == f"{final}a{final}a<|return|>"
    with pytest.raises(JaxrlError, match="drops the call of 'double'"):
        taught(tokenizer, calling("double", "double"))


def test_an_environment_gets_the_final_channel_and_speaks_after_one_end(tokenizers):
    class Echo:
        def reset(self):
            return "", {}

        def step(self, action):
            return Step(action.upper(), terminated=action == "b")

    tokenizer = tokenizers["harmony"]
    (prompt,) = prompts_of(tokenizer, [Problem("Hi")])
    turns = [thinking("harmony", "Hm", action) for action in "ab"]
    episode = worlds.play(Echo, turns, prompt.problem, tokenizer=tokenizer)
    assert worlds.heard(episode)[1:] == [f"<|start|>user<|message|>A{_NEXT}"]


def test_a_multimodal_folder_has_its_stops_and_template_elsewhere(tmp_path):
    folder = chat_folder(tmp_path, template=None)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(dict(text_config=config)))
    for file in ("processor_config.json", "chat_template.json"):
        (folder / file).write_text(json.dumps(dict(chat_template=TEMPLATES["xml"])))
        tokenizer = Tokenizer(folder)
        assert tokenizer.is_instruct and tokenizer.decode(tokenizer.stop_ids) == "<|close|><|end|>"
        (folder / file).unlink()


@pytest.mark.parametrize("name", TEMPLATES)
def test_an_agent_gets_calls_and_answers_and_its_reply_continues_the_ids(name, tokenizers):
    tokenizer, (calling, reply, answering) = tokenizers[name], EXCHANGES[name]

    def agent(problem, *address):
        ask, tools = agent_programs.asker(*address), [function_tool(double).schema]
        messages = [agent_programs.user("?")]
        said = ask(messages=messages, tools=tools).choices[0].message
        (call,) = said.tool_calls
        assert said.content is None and (name not in THINKERS or said.reasoning_content == "Hm")
        result = str(double(**json.loads(call.function.arguments)))
        messages += [said, {"role": "tool", "tool_call_id": call.id, "content": result}]
        return ask(messages=messages, tools=tools).choices[0].message.content

    script = [tokenizer.encode(calling), tokenizer.encode(answering)]
    episode = agent_programs.converse(agent, script, tokenizer, problem=Problem("?", "42"))
    assert tokenizer.decode(episode.ids) == calling + reply + answering, episode.fault
    assert episode.text == "42" and grade("auto", [episode], tokenizer=tokenizer)[0].verdict.correct
