"""Times GRPO steps in TRL, on the work that `jaxrl benchmark` does. `peers.py` runs it.

pip install torch==2.13.0 trl==1.20.0 transformers==5.27.1
"""

import argparse
import json
import os
import re
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, GROUP = 4, 8


def peak_rss_gib() -> float:
    """Linux's own count, since `getrusage` starts from the peak of whatever launched this."""
    (kib,) = re.findall(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
    return int(kib) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--steps", type=int, default=3, help="the first is not counted")
    parser.add_argument("--prompt-tokens", type=int, default=96)
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--lengths", type=json.loads, help="of a step's completions, as JSON")
    flags = parser.parse_args()
    lengths = flags.lengths or [flags.new_tokens] * PROMPTS * GROUP
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", WANDB_MODE="disabled")

    import torch
    from datasets import Dataset
    from transformers import AutoTokenizer, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    tokenizer: Any = AutoTokenizer.from_pretrained(flags.model)
    steps: list[dict[str, float]] = []

    def mark(name: str) -> None:
        steps[-1].setdefault(name, time.perf_counter())

    class Clock(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            steps.append({"begin": time.perf_counter()})

        def on_step_end(self, *_: Any, **__: Any) -> None:
            mark("end")

    def share_of_letters(completions: list[str], completion_ids: Any, **_: Any) -> list[Any]:
        mark("scored")
        assert list(map(len, completion_ids)) == lengths, "the completions have other lengths"
        return [sum(map(str.isalpha, text)) / max(len(text), 1) for text in completions]

    def stop_as_scripted(ids: Any, scores: Any) -> Any:
        due = torch.tensor(lengths) == ids.shape[1] - flags.prompt_tokens + 1
        scores[due] = -torch.inf
        scores[:, tokenizer.eos_token_id] = torch.where(due, 0.0, -torch.inf)
        return scores

    def prompt(index: int) -> str:
        sentence = f"Crate {index} holds nine pears, and two more go in each hour. How full is it? "
        return tokenizer.decode(tokenizer.encode(sentence * 20)[: flags.prompt_tokens])

    with tempfile.TemporaryDirectory() as scratch:
        settings = GRPOConfig(
            output_dir=scratch,
            use_cpu=True,
            model_init_kwargs={"dtype": getattr(torch, flags.dtype)},
            bf16=False,
            activation_checkpointing=False,
            max_steps=flags.steps,
            per_device_train_batch_size=GROUP,
            gradient_accumulation_steps=PROMPTS,
            num_generations=GROUP,
            max_completion_length=flags.new_tokens,
            beta=0.04,
            loss_type="grpo",
            optim="adamw_torch_fused",
            learning_rate=1e-6,
            lr_scheduler_type="constant",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        data = Dataset.from_dict({"prompt": [*map(prompt, range(PROMPTS * flags.steps))]})
        trainer: Any = GRPOTrainer(
            flags.model, share_of_letters, settings, train_dataset=data, callbacks=[Clock()]
        )
        generate = trainer.model.generate
        trainer.model.generate = lambda *a, **k: generate(
            *a, **k, logits_processor=[stop_as_scripted]
        )
        # TRL generates, runs the reference, calls the reward, and then updates.
        trainer.ref_model.register_forward_pre_hook(lambda *_: mark("sampled"))
        trainer.train()

    def steady(first: str, last: str) -> float:
        return statistics.mean(step[last] - step[first] for step in steps[1:])

    result = {
        "seconds_per_step": steady("begin", "end"),
        "seconds/rollout": steady("begin", "sampled"),
        "seconds/score": steady("sampled", "scored"),
        "seconds/update": steady("scored", "end"),
        "peak_rss_gib": peak_rss_gib(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
