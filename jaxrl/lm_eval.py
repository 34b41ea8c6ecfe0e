"""A run or a model folder as a model for lm-evaluation-harness.

`python -m jaxrl.lm_eval` is that tool's own command, with `--model jaxrl` among its models.
"""

import itertools
import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.episode import Prompt
from jaxrl.errors import JaxrlError, unknown
from jaxrl.loading import load_model
from jaxrl.model import Model
from jaxrl.models.conversation import Conversation
from jaxrl.models.scorer import Scorer
from jaxrl.problem import Problem
from jaxrl.sampling.sampler import Sampler

try:
    from lm_eval import utils
    from lm_eval.api.model import TemplateLM
    from lm_eval.api.registry import register_model
    from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
except ImportError as error:
    raise JaxrlError("For lm-evaluation-harness, install the `lm-eval` extra.") from error

_SETTINGS = ("until", "max_gen_toks", "do_sample", "temperature", "top_k", "top_p")
# A batch is as wide as its longest context, so contexts of like lengths go together.
_TOGETHER = 256


@register_model("jaxrl")
class HarnessModel(TemplateLM):
    """Scores and generates as the harness's `hf` model does.

    Args:
        pretrained: A `jaxrl.Model`, or anything that `jaxrl.load_model` takes.
        step, dtype: As for `load_model`.
        max_length: A longer context loses its start. By default, the model's own limit.
        think_end_token: If given, a generation is what follows this text.
        seed: Decides the draws of a task that samples.
        batch_size, max_batch_size, device: Unused. The harness gives them to every model.
    """

    def __init__(
        self,
        pretrained: Any,
        step: int | str | None = None,
        dtype: str = "float32",
        max_length: int | None = None,
        think_end_token: str | None = None,
        seed: int = 0,
        batch_size: Any = None,
        max_batch_size: Any = None,
        device: Any = None,
    ):
        super().__init__()
        loaded = isinstance(pretrained, Model)
        self._model = model = (
            pretrained if loaded else load_model(str(pretrained), dtype, step=step)
        )
        self._name = "jaxrl" if loaded else str(pretrained)
        self._scorer = Scorer(model.module, model.params)
        self._think_end, self._seeds = think_end_token, itertools.count(seed << 16)
        self.max_length = max_length or model.module.architecture.max_positions

    @property
    def eot_token_id(self) -> int:
        return self._model.tokenizer.stop_ids[0]

    @property
    def prefix_token_id(self) -> int:
        return self._model.tokenizer.start_id

    @property
    def tokenizer_name(self) -> str:
        return self._name.replace("/", "__")

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> Any:
        tokenizer = self._model.tokenizer
        bare = add_special_tokens is False
        return tokenizer.encode(string) if bare else tokenizer.encode_prompt(string)

    def apply_chat_template(self, chat_history: Any, add_generation_prompt: bool = True) -> str:
        # A last message of the assistant's is continued, which is when the harness wants no prompt.
        return self._model.tokenizer.template.prompt(Conversation(chat_history))

    def loglikelihood_rolling(self, requests: Any, disable_tqdm: bool = False) -> list[float]:
        texts = []
        for request in requests:
            ids = self.tok_encode(request.args[0])
            cut = utils.get_rolling_token_windows(ids, self.prefix_token_id, self.max_length, 1)
            texts.append([utils.make_disjoint_window(window) for window in cut])
        logp = iter(self._read([window for windows in texts for window in windows], "logp"))
        totals = [sum(float(next(logp).sum()) for _ in windows) for windows in texts]
        return self._cached("loglikelihood_rolling", [x.args for x in requests], totals)

    def generate_until(self, requests: Any, disable_tqdm: bool = False) -> list[str]:
        kinds: dict[str, list[int]] = {}
        for number, request in enumerate(requests):
            kinds.setdefault(json.dumps(request.args[1], sort_keys=True), []).append(number)
        texts = [""] * len(requests)
        for settings, numbers in kinds.items():
            contexts = [requests[number].args[0] for number in numbers]
            for number, text in zip(numbers, self._generate(contexts, settings), strict=True):
                texts[number] = text
        return self._cached("generate_until", [request.args for request in requests], texts)

    def _loglikelihood_tokens(self, requests: Any, **_: Any) -> list[tuple[float, bool]]:
        pairs = [(context, continuation) for _, context, continuation in requests]
        both = self._read(pairs, "logp_and_greedy")
        results = [(float(own[:, 0].sum()), bool(own[:, 1].all())) for own in both]
        return self._cached("loglikelihood", [request[0] for request in requests], results)

    def _read(self, pairs: Sequence[tuple[Any, Any]], output: str) -> list[np.ndarray]:
        """Returns an output for each token of each continuation."""
        if (most := max((len(ids) for _, ids in pairs), default=0)) > self.max_length:
            raise JaxrlError(f"A continuation has {most} tokens. Raise max_length to fit it.")
        cut = [(context[len(ids) - self.max_length - 1 :], ids) for context, ids in pairs]
        order = sorted(range(len(cut)), key=lambda n: sum(map(len, cut[n])))
        found: dict[int, np.ndarray] = {}
        for start in range(0, len(order), _TOGETHER):
            part = order[start : start + _TOGETHER]
            found |= zip(
                part, self._scorer.completions([cut[n] for n in part], output), strict=True
            )
        return [found[number] for number in range(len(cut))]

    def _generate(self, contexts: Sequence[str], settings: str) -> list[str]:
        asked, tokenizer = normalize_gen_kwargs(json.loads(settings)), self._model.tokenizer
        for name in asked.keys() - _SETTINGS:
            raise unknown("generation setting for a jaxrl model", name, _SETTINGS)
        if (room := self.max_length - asked["max_gen_toks"]) <= 0:
            raise JaxrlError(f"max_gen_toks must be below max_length, {self.max_length}. Lower it.")
        prompts = [
            Prompt(Problem(text), self.tok_encode(text)[-room:] or [self.prefix_token_id], number)
            for number, text in enumerate(contexts)
        ]
        stops = list(filter(None, asked["until"]))
        episodes = Sampler(self._model).sample(
            self._model.params,
            prompts,
            next(self._seeds),
            max_new_tokens=asked["max_gen_toks"],
            temperature=asked.get("temperature", 1.0) * asked["do_sample"],
            top_k=max(asked.get("top_k", 0), 0),
            top_p=asked.get("top_p", 1.0),
            # A thought may hold a stop string.
            stop=() if self._think_end else stops,
        )
        plain = ([n for n in e.ids if n not in tokenizer.special_ids] for e in episodes)
        texts = map(tokenizer.decode, plain)
        return [postprocess_generated_text(text, stops, self._think_end) for text in texts]

    def _cached(self, kind: str, arguments: Sequence[Any], results: list[Any]) -> list[Any]:
        for given, result in zip(arguments, results, strict=True):
            self.cache_hook.add_partial(kind, given, result)
        return results


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    try:
        cli_evaluate()
    except JaxrlError as error:
        print(f"jaxrl: error: {error}", file=sys.stderr)
        sys.exit(2)
