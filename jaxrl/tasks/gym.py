"""The generators of reasoning-gym (Stojanovski et al., 2025), with a source for each level."""

import contextlib
import dataclasses
import io
import json
from collections.abc import Mapping
from typing import Any

from jaxrl.errors import JaxrlError, unknown
from jaxrl.problem import Problem, Task
from jaxrl.tasks.split import prompt_digest

INSTRUCTION = "\n\nEnd with your answer between <answer> and </answer>."


def _library() -> Any:
    try:
        import reasoning_gym
    except ImportError as error:
        raise JaxrlError(
            "This task needs the `gym` extra, or `pip install reasoning-gym`."
        ) from error
    return reasoning_gym.factory


def generator(name: str, settings: Mapping[str, Any], **sizes: int) -> Any:
    if name not in (names := _library().DATASETS.keys() - {"composite"}):
        raise unknown("generator of reasoning-gym", name, names)
    try:
        return _library().create_dataset(name, **settings, **sizes)
    except (TypeError, AssertionError, ValueError) as error:
        raise JaxrlError(f"{name} refuses its settings ({error}). Check task.settings.") from error


def _levels(name: str, count: int) -> list[dict[str, Any]]:
    """The settings of its first `count` levels, or its defaults if it has no curriculum."""
    if not count or name not in _library().CURRICULA:
        return [{}]
    curriculum, found = _library().CURRICULA[name](), {}
    defaults = dataclasses.asdict(generator(name, {}, size=1, seed=0).config)
    for level in range(count):
        curriculum.set_global_level(level)
        settings = dataclasses.asdict(curriculum.generate_configuration()).items()
        changed = {k: v for k, v in settings if v != defaults[k] and k not in ("seed", "size")}
        # A few curricula have levels that their own generator refuses.
        with contextlib.suppress(JaxrlError):
            generator(name, changed, size=1, seed=0)
            found[repr(changed)] = changed
    return list(found.values()) or [{}]


def _entries(name: str, dataset: Any) -> dict[str, Any]:
    """By question. Some generators give up on a few of their seeds, and some print as they go."""
    entries, failure = {}, None
    with contextlib.redirect_stdout(io.StringIO()):
        for number in range(len(dataset)):
            try:
                entry = dataset[number]
            except (ValueError, RuntimeError) as error:
                failure = error
            else:
                entries[entry["question"]] = entry
    if failure and not entries:
        raise JaxrlError(
            f"{name} made no problem ({failure}). Check task.settings and task.levels."
        )
    return entries


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return sorted(value) if isinstance(value, set) else str(value)


def reasoning_gym(
    *,
    generators: Any = "basic_arithmetic",
    levels: int = 4,
    settings: Any = None,
    train: int = 500,
    heldout: int = 50,
    instruction: str = INSTRUCTION,
    seed: int = 0,
) -> Task:
    """`train` and `heldout` problems at each of the first `levels` of each generator.

    `generators` is a list, or names with commas. At 0 levels, each has its defaults. `settings`
    go to all of them.
    """
    trained: list[Problem] = []
    held: list[Problem] = []
    for name in generators.split(",") if isinstance(generators, str) else generators:
        generator(name, {}, size=1, seed=0)
        for level, chosen in enumerate(found := _levels(name, levels)):
            chosen, size = chosen | dict(settings or {}), train + heldout
            # Problem n has the seed plus n, so nearby seeds would share nearly all of them.
            entries = _entries(name, generator(name, chosen, size=size, seed=seed * size))
            problems = [
                Problem(
                    question + instruction,
                    dict(
                        generator=name,
                        settings=json.dumps(chosen),
                        entry=json.dumps(entry, default=_plain),
                    ),
                    f"{name}/level_{level}" if found[1:] else name,
                    None if entry["answer"] is None else f"<answer>{entry['answer']}</answer>",
                    {"difficulty": level, "generator": name},
                )
                for question, entry in entries.items()
            ]
            cut = heldout if len(problems) == size else min(heldout, len(problems) // 2)
            held += problems[:cut]
            trained += problems[cut:]
    kept_out = set(map(prompt_digest, held))
    return Task([problem for problem in trained if prompt_digest(problem) not in kept_out], held)
