"""Greedy accuracy of a model or a run."""

import os
from typing import Any

from jaxrl.errors import JaxrlError
from jaxrl.inference import open_weights
from jaxrl.runtime import cluster
from jaxrl.runtime.mesh import device_bytes
from jaxrl.runtime.monitors import say
from jaxrl.runtime.process import keep_compilations
from jaxrl.training import problems, summaries
from jaxrl.training.experiment import answer_greedily
from jaxrl.training.rig import Rig
from jaxrl.training.schema import resolve
from jaxrl.training.tool_setup import make_toolkit


def evaluate(
    config: Any, model: str | os.PathLike[str] | None = None, *, whole: bool = False
) -> dict[str, float]:
    """Scores the config's held-out problems as training does, and returns the `eval/` metrics.

    Args:
        config: Gives the problems, the reward and the limits.
        model: A model folder, hub name or run folder, in place of `config.model.path`.
        whole: Scores every problem of `data.path`, not only those that training holds out.
    """
    config = resolve(config)
    if not (model := model or config.model.path):
        raise JaxrlError("There is no model. Give --workdir=RUN or --config.model.path=MODEL.")
    with cluster.joined():
        return _evaluate(config, model, whole)


def _evaluate(config: Any, model: str | os.PathLike[str], whole: bool) -> dict[str, float]:
    keep_compilations()
    data, stored = config.data, open_weights(model)
    folder, rig = stored.folder, Rig.of(config, stored.folder.architecture, stored.lora, say)
    if whole:
        asked = problems.read_problems(data, data.path, data.split)
    elif data.eval_path:
        asked = problems.read_problems(data, data.eval_path, data.eval_split or data.split)
    else:
        asked = problems.load_task(config, say).heldout
    if not asked:
        raise JaxrlError("The task holds no problems out. Give --config.data.eval_path=FILE.")
    tools = make_toolkit(config.tools, folder.tokenizer)
    prompts = problems.make_prompts(asked, folder, tools, data, config.rollout.max_new_tokens, say)
    params, longest = stored.load(rig.mesh), max(len(prompt.ids) for prompt in prompts)
    sampler = rig.sampler(config, folder.tokenizer, longest, device_bytes(params))
    return summaries.evaluation(answer_greedily(config, sampler, tools, params, prompts))
