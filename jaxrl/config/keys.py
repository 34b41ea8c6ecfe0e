"""Every config key, with its default, its help and its range.

The defaults, the checks and docs/config_keys.md are derived from these tables, in this order.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from jaxrl.media import MAX_PIXELS
from jaxrl.models.lora import USUAL_TARGETS
from jaxrl.sampling.toolkit import SETTINGS as TOOLS


@dataclasses.dataclass(frozen=True)
class Key:
    """A config key. Its type is that of its default, and a number is 0 or more unless `signed`.

    Attributes:
        help: One or two plain sentences.
        positive: Whether 0 is refused too.
        choices: If there are any, the only values that it takes.
        item: For a list of plain values, one of their type.
        function: Whether it may be a function, in place of that function's name.
    """

    default: Any
    help: str
    _: dataclasses.KW_ONLY
    positive: bool = False
    signed: bool = False
    at_most: float = math.inf
    choices: tuple[Any, ...] = ()
    item: Any = None
    function: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """The keys of a kind of config, by their dotted names.

    Attributes:
        pieces: The built-in names for each key that holds one piece.
        piece_sets: The same for each key that holds any number, each under a name of the user's.
        shared: Settings that every piece at a key has, whether or not its function names them.
    """

    keys: Mapping[str, Key]
    pieces: Mapping[str, Any]
    piece_sets: Mapping[str, Any]
    shared: Mapping[str, dict[str, Any]]


def _piece(name: str, text: str, **settings: Any) -> Key:
    return Key(dict(name=name, **settings), text)


def _tool(name: str, text: str, **limits: Any) -> dict[str, Key]:
    """The sampler has these defaults, because it also takes tools outside a run."""
    return {f"tools.{name}": Key(TOOLS[name], text, **limits)}


def _role(name: str) -> dict[str, Key]:
    return {
        f"roles.{name}.model": Key(
            "policy",
            f"Who plays the {name}: the policy, a peer, `delayed`, or an entry of `models`.",
        ),
        f"roles.{name}.trained": Key(
            True, f"Whether the {name} learns. Only the policy and its peers can."
        ),
        f"roles.{name}.advantage": _piece("returns", f"The advantage among the {name}'s rows."),
    }


RUN_KEYS: dict[str, Key] = {
    "seed": Key(
        0,
        "Decides every random draw. The data and its held-out part do not depend on it.",
        at_most=2**31 - 1,
    ),
    "model.path": Key("", "A Hugging Face folder or name, which may end in `@REVISION`."),
    "model.dtype": Key(
        "auto",
        "The dtype of matrix multiplications. `auto` is bfloat16, or float32 on a CPU without "
        "bfloat16 instructions and on NVIDIA cards before Ampere.",
        choices=("auto", "float32", "bfloat16"),
    ),
    "model.towers": Key(
        "auto",
        "What is trained of a tower for images or sound: nothing, its `connector`, or all. `auto` "
        "is `frozen`, except in the built-in model.",
        choices=("auto", "frozen", "connector", "trained"),
    ),
    "model.processor": Key(
        {}, "Changes to the settings of the model's processor, such as `do_image_splitting`."
    ),
    "model.builtin.layers": Key(
        0, "The layers of a random byte-level Llama, which is used when there is no `model.path`."
    ),
    "model.builtin.width": Key(64, "The hidden size of that model.", positive=True),
    "model.builtin.heads": Key(4, "The attention heads of that model.", positive=True),
    "model.builtin.words": Key([], "Texts that each get a token in that model.", item=""),
    "model.builtin.senses": Key(
        "", "Gives that model a tower, for `image` or `audio`.", choices=("", "image", "audio")
    ),
    "model.extras.score": Key(False, "Whether to train a scalar head, as a reward model has."),
    "model.extras.projection": Key(
        0, "If above 0, the size of a learned embedding of the hidden states."
    ),
    "model.extras.latent_until": Key(
        "", "If set, a latent vector is fed back with each sampled token, up to this one."
    ),
    "model.extras.input_hook": Key(
        "gated_blend", "How that vector is made and blended in: a built-in name or an import path."
    ),
    "models": Key({}, "Teachers, reward models and other frozen models or servers, by name."),
    "lora.rank": Key(
        0, "If above 0, the run trains an adapter of this rank and freezes the model."
    ),
    "lora.alpha": Key(0.0, "The adapter is scaled by this over its rank. 0 means twice the rank."),
    "lora.targets": Key(
        list(USUAL_TARGETS),
        "The projections that get an adapter, as in `q_proj,v_proj` or `self_attn.q_proj`. The "
        "default also covers those of recurrent layers, and experts get none.",
        item="",
    ),
    "lora.base_bits": Key(
        0, "If 8 or 4, the frozen base's layers are kept in that many bits.", choices=(0, 8, 4)
    ),
    "lora.path": Key(
        "",
        "A PEFT adapter's folder to start from. It brings its own rank, alpha and targets, and is "
        "the reference too.",
    ),
    "data.path": Key(
        "",
        "The problems: a file, a folder, a Hugging Face or TFDS name, or data in memory. It takes "
        "the place of `task`.",
    ),
    "data.subset": Key("", "The subset of a Hugging Face or TFDS dataset, such as `main`."),
    "data.split": Key("train", "The split to train on."),
    "data.eval_path": Key("", "Other problems to evaluate on, in any form that `data.path` takes."),
    "data.eval_split": Key("", "The split to evaluate on."),
    "data.holdout": Key(
        0.1,
        "With no data to evaluate on, the share of each source's prompts to hold out.",
        positive=True,
        at_most=1,
    ),
    "data.holdout_limit": Key(500, "About the most prompts to hold out.", positive=True),
    "data.prompt_column": Key("", "The prompt's column, or several to join, with commas."),
    "data.answer_column": Key("", "The column of what the reward checks against."),
    "data.source_column": Key("", "The column of the source, which is a curriculum's arm."),
    "data.solution_column": Key("", "The column of a worked solution, for supervised stages."),
    "data.image_column": Key("", "The column of images, or several in order, with commas."),
    "data.audio_column": Key("", "The column of sounds, or several in order, with commas."),
    "data.eval_prompt_column": Key("", "The prompt's column in the evaluation data."),
    "data.eval_answer_column": Key("", "The answer's column in the evaluation data."),
    "data.eval_source_column": Key("", "The source's column in the evaluation data."),
    "data.ignore_columns": Key(
        [], "Columns to keep out of the prompt and the answer. Rewards still find them.", item=""
    ),
    "data.chat": Key(
        "auto",
        "Whether text prompts go through the chat template: true, false, or `auto` for an "
        "instruct model only.",
    ),
    "data.template_variables": Key({}, "Variables for the chat template, for every row."),
    "data.system": Key("", "A system message for each prompt that has none."),
    "data.max_prompt_tokens": Key(0, "If above 0, the most tokens that a prompt may have."),
    "data.overlong": Key(
        "refuse", "What happens to a prompt that is too long.", choices=("refuse", "skip")
    ),
    "data.max_pixels": Key(MAX_PIXELS, "The most pixels that an image may have.", positive=True),
    "data.fetch_urls": Key(False, "Whether to fetch the images and sounds that are http(s) URLs."),
    "data.shuffle_media": Key(
        False,
        "A control: each prompt gets another problem's images and sounds. A model that relies on "
        "them falls to chance.",
    ),
    "task": _piece("none", "Generates the problems, if there is no `data.path`."),
    "pool.size": Key(0, "How many problems that the run makes itself it has room for."),
    "reward": _piece("auto", "The verifier, or a list of rewards. It decides what is correct."),
    "rewards": Key({}, "Further components of the reward, by name, each with a `weight`."),
    "most_faults": Key(
        0.5, "The run saves and stops if the reward fails on over this share of a step.", at_most=1
    ),
    "environment": _piece("none", "A world with a state, in which the policy takes turns."),
    **_tool(
        "format",
        "How calls are written: `json` is the chat template's own syntax, and `code` is `<code>` "
        "tags, with Python as the only tool.",
        choices=("json", "code"),
    ),
    **_tool("functions", "The functions that the policy may call. `python` is the sandbox."),
    **_tool("mcp", "The commands or URLs of MCP servers, whose tools the policy gets.", item=""),
    **_tool(
        "instruction",
        "Under `code`, a template around the question, which is its `{prompt}`. It replaces a "
        'closing request for "Answer:".',
    ),
    **_tool("turns", "The most replies in an episode. A further call ends it."),
    **_tool("calls", "If above 0, the most calls, or steps of an environment, in an episode."),
    **_tool("turn_tokens", "If above 0, a turn is cut at this length, and answered as it is."),
    **_tool("contexts", "How many contexts an episode may fill, one after another.", positive=True),
    **_tool("summary", "If set, a request for a summary with which a new context begins."),
    **_tool(
        "call_seconds",
        "The time limit of one call. A wait for a sandbox worker is not counted.",
        positive=True,
    ),
    **_tool("episode_seconds", "The time limit of all of an episode's calls.", positive=True),
    **_tool(
        "reply_characters",
        "The longest reply. 0 means 400, or 4,000 with a server or an environment.",
    ),
    **_tool("cut", "The part that a longer reply loses.", choices=("middle", "start", "end")),
    **_tool("memory_mb", "The sandbox's limit on memory.", positive=True),
    **_tool("isolate", "Whether the sandbox isolates the code that it runs."),
    "stages": Key(
        [],
        "Earlier stages, such as `jaxrl.supervised_stage(...)`. Each has a stage's keys, and may "
        "have its own `data`.",
    ),
    "phases": Key(
        [], "Parts of the last stage, each with a `share` of its steps and some changes."
    ),
    "budget.tokens": Key(0, "If above 0, the run ends after sampling this many, not at `steps`."),
    "budget.seconds": Key(
        0.0, "If above 0, the run ends after this much training, not at `steps`."
    ),
    "eval.every": Key(
        50, "The steps between greedy evaluations. With 0, only the first and the last run."
    ),
    "eval.correct_at": Key(
        1.0, "The least reward that counts as correct, unless the reward itself says.", signed=True
    ),
    "eval.generate": Key(True, "If false, an evaluation runs only the probes."),
    "eval.patience": Key(
        0, "If above 0, the run stops after this many evaluations in a row with no new best score."
    ),
    "eval.probes": Key({}, "Further measurements at each evaluation, by name."),
    "sampler.slots": Key(
        0,
        "The rows that decode at once on each shard of rows. At 0, one for each 1,024 tokens of "
        "the cache or for each row that it holds, up to 64 on a CPU and 256 elsewhere.",
    ),
    "sampler.cache_gib": Key(
        0.0,
        "The most memory of each device for the KV cache. At 0, three quarters of what the weights "
        "leave, and on a CPU at most 2 GiB or four rows.",
    ),
    "sampler.paused": Key(
        0,
        "The rows of a shard that may keep their cache while they wait for a tool, before new "
        "prompts wait too. At 0, four times the slots.",
    ),
    "sampler.tensor": Key(0, "How many ways the sampler splits its weights. At 0, memory decides."),
    "sampler.devices": Key(0, "If above 0, this many devices only sample."),
    "kernels": Key(
        "auto",
        "Whether to use the Pallas kernels or plain XLA. `auto` uses, on a TPU or a GPU, each "
        "kernel that passes a quick check.",
        choices=("auto", "xla", "pallas"),
    ),
    "mesh.data": Key(1, "The replicas of the weights. -1 takes the devices left.", signed=True),
    "mesh.fsdp": Key(-1, "The shards of the weights. -1 takes the devices left.", signed=True),
    "mesh.expert": Key(
        1, "The devices that share out the experts. -1 takes the devices left.", signed=True
    ),
    "mesh.tensor": Key(
        1, "The devices that share each matmul. -1 takes the devices left.", signed=True
    ),
    "checkpoint.every": Key(
        25,
        "The steps between checkpoints. With 0, it saves only on ending, on stopping and between "
        "stages, and keeps no best weights.",
    ),
    "checkpoint.keep": Key(2, "How many of the latest checkpoints to keep.", positive=True),
    "log.progress": Key(True, "Whether to show the progress bar and news. Warnings always show."),
    "log.samples": Key(2, "The transcripts to keep of each step, rounded up to whole groups."),
    "log.eval_samples": Key(16, "The transcripts to keep of each evaluation."),
    "log.tensorboard": Key(False, "Whether to log to TensorBoard. It needs the extra of its name."),
    "log.wandb": Key("", "A Weights & Biases project to log to. It needs the extra `wandb`."),
    "log.profile": Key(0, "If above 0, the step to trace into `profile/`, for XProf or Perfetto."),
}

# Each stage has these for itself. At the top level, they are the last stage's.
STAGE_KEYS: dict[str, Key] = {
    "name": Key("rl", "The stage's name in the logs."),
    "steps": Key(100, "How many batches of rollouts to learn from."),
    "subset": Key({}, "Filters, by name, that choose the stage's problems when it begins."),
    "curriculum": _piece("uniform", "Chooses the problems of each step."),
    "rollout.method": _piece(
        "sample", "Turns prompts into episodes, by sampling or from the data."
    ),
    "rollout.agent": Key(
        "",
        "Your own agent, as `file.py:run`, which asks the policy through OpenAI's chat "
        "completions. All stages share it.",
        function=True,
    ),
    "rollout.prompts": Key(4, "The prompts in each step.", positive=True),
    "rollout.group": Key(8, "The completions of each prompt.", positive=True),
    "rollout.max_new_tokens": Key(
        256, "The most tokens in a completion. Tools' replies count.", positive=True
    ),
    "rollout.min_new_tokens": Key(0, "The fewest tokens in a completion."),
    "rollout.temperature": Key(
        1.0, "The sampling temperature. Both sampler and learner take log-probabilities at it."
    ),
    "rollout.top_k": Key(0, "If above 0, only this many of the likeliest tokens can be drawn."),
    "rollout.top_p": Key(
        1.0,
        "Only the likeliest tokens with this total probability can be drawn. Log-probabilities "
        "are taken before this filter and `top_k`.",
        positive=True,
        at_most=1,
    ),
    "rollout.stop_ids": Key([], "Tokens that end a completion, beside the model's own.", item=0),
    "rollout.stop_strings": Key([], "Texts that end a completion, and stay in it.", item=""),
    "rollout.after_id": Key(
        0, "The token after each row, for a piece that reads the network there."
    ),
    "rollout.length_schedule": _piece("fixed", "Gives each step its share of `max_new_tokens`."),
    "rollout.turn_schedule": _piece("fixed", "Gives each step its share of `tools.turns`."),
    "roles.solver.trained": Key(True, "If false, only the other roles learn."),
    **_role("proposer"),
    **_role("critic"),
    **_role("judge"),
    "peers": Key([], "The names of further copies of the policy, which train apart.", item=""),
    "search.select": _piece("uct", "Chooses the nodes of a tree to grow."),
    "search.value": _piece("likelihood", "Estimates the value of each new node."),
    "search.backup": _piece("running_mean", "Passes new estimates up the tree."),
    "search.checker": _piece("none", "A formal system that applies each step to a state."),
    "search.separator": Key(
        "\n", "The text that ends a step. With tools or an environment, a step is a turn."
    ),
    "search.step_tokens": Key(0, "If above 0, a step also ends after this many tokens."),
    "search.width": Key(3, "The steps that are drawn at a node.", positive=True),
    "search.widening": Key(
        0.0, "A node may have this many children per unit of the spread of their values, up to 10."
    ),
    "search.distance": Key(
        1, "A step within fewer edits of a sibling counts as that sibling. At 0, none are merged."
    ),
    "search.retries": Key(0, "Merged steps are drawn anew, up to this many times the width."),
    "search.depth": Key(0, "If above 0, the most steps on a path."),
    "search.rounds": Key(16, "If above 0, the most rounds for one tree."),
    "search.tokens": Key(0, "If above 0, one tree's budget of tokens, checked between rounds."),
    "search.leaves": Key(0, "If above 0, one tree's budget of leaves, checked between rounds."),
    "search.enough": Key(0.0, "If above 0, a leaf with this estimate ends the search."),
    "steering": _piece("none", "A hook on the logits, in the sampler and the learner alike."),
    "shaping": Key({}, "Rewards, by name, that are computed on the batch and added to the rest."),
    "selection.gates": Key({}, "Filters, by name, that reject rows before the update."),
    "selection.rounds": Key(
        1,
        "The most rollouts that a step takes to fill its batch, each with its own advantages. It "
        "then trains on what it has.",
        positive=True,
    ),
    "selection.refill": _piece("whole_batches", "Chooses the number of prompts in each round."),
    "selection.keep": Key(
        "first",
        "Which groups to keep of too many. `balanced` takes the pass rates nearest to a half.",
        choices=("first", "balanced"),
    ),
    "selection.carry_over": Key(False, "Whether the other groups go first into the next step."),
    "overlap.staleness": Key(0, "How many steps sampling may run ahead of the learner."),
    "overlap.segment": Key(
        0, "If above 0, how many tokens a row that is ahead may grow in a step."
    ),
    "advantage": _piece("grpo", "Turns rewards into advantages."),
    "adjustments": Key(
        {},
        "Changes to the advantage, in the order of their names. The curriculum gets the advantage "
        "before them.",
    ),
    "replay": _piece("none", "Mixes stored rows into the batch."),
    "loss": Key(
        dict(
            policy=dict(name="clipped_surrogate", weight=1.0),
            kl=dict(name="kl_penalty", weight=0.0),
            entropy=dict(name="entropy_bonus", weight=0.0),
        ),
        "The terms of the loss, by name, each with a `weight`. At 0 a term costs nothing.",
    ),
    "reference": _piece(
        "fixed", "How the reference, which KL is measured from, follows the policy."
    ),
    "delayed": _piece(
        "moving_average", "How the model named `delayed` follows the policy.", every=5, decay=0.0
    ),
    "correction": _piece(
        "truncated_is", "Weighs `loss.policy` by the learner's probability over the sampler's."
    ),
    "normalizer": _piece(
        "token_mean", "Gives each token its share of the loss. Rows without weight are not counted."
    ),
    "optimizer": _piece("adamw", "An optimizer of optax's.", learning_rate=1e-6, weight_decay=0.0),
    "schedule": _piece("constant", "How the learning rate changes over the stage."),
    "clip": _piece("clip_by_global_norm", "Clips the gradient, unless it is `none`.", max_norm=1.0),
    "critic.loss": _piece("clipped_value", "The loss of the value network, if a piece reads one."),
    "critic.optimizer": _piece(
        "adamw",
        "The value network's optimizer, at a constant learning rate.",
        learning_rate=1e-5,
        weight_decay=0.0,
    ),
    "critic.warmup": Key(0, "The steps at the start in which only the value network learns."),
    "learner.epochs": Key(1, "The passes over a step's rollouts.", positive=True),
    "learner.minibatches": Key(1, "The updates in each pass.", positive=True),
    "learner.micro_tokens": Key(
        0,
        "The packed tokens on a device at once, which one row may exceed. At 0, the compiler's "
        "memory estimate decides, and turns `remat` on if need be.",
    ),
    "learner.remat": Key(False, "Recomputes whole layers in the backward pass, to save memory."),
    "learner.routing_replay": Key(
        True, "Whether a mixture of experts learns through the experts that the sampler chose."
    ),
    "learner.only": Key(
        "", "If `connector`, updates change only that of the tower.", choices=("", "connector")
    ),
    "learner.depth": Key(
        1.0,
        "Below 1, trains the policy that is read off this share of the layers.",
        positive=True,
        at_most=1,
    ),
    "learner.per_layer": Key(
        True,
        "Whether the optimizer and the clip see each layer's arrays apart. Stacked, they compile "
        "faster, which is right only for those that treat every number alike.",
    ),
}

KEYS = RUN_KEYS | STAGE_KEYS
