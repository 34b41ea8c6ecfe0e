"""Times jaxrl and TRL one after the other, on several shapes of work. Run nothing beside it.

python -m venv peer && peer/bin/pip install torch==2.13.0 trl==1.20.0 transformers==5.27.1
python scripts/peers.py --peer-python=peer/bin/python
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from jaxrl.evaluation.benchmark import long_tailed_lengths

# Prompt tokens, the limit on new ones, and the median length if completions differ.
SHAPES = {"W": (96, 64, 0), "long": (32, 256, 0), "long_tailed": (96, 256, 32)}
# The peer is faster when glibc keeps its memory.
KEEP_MEMORY = dict(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**34), MALLOC_ARENA_MAX="1")


def timed(words: list[Any], env: dict[str, str]) -> dict[str, Any]:
    done = subprocess.run([*map(str, words)], env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{words[0]} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-python", required=True, help="a Python that has TRL")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--steps", type=int, default=3, help="the first is not counted")
    flags = parser.parse_args()
    for name in flags.shapes:
        prompt, limit, median = SHAPES[name]
        settings = {"steps": flags.steps, "task.tokens": prompt, "rollout.max_new_tokens": limit}
        settings["rollout.method.median"] = median
        words = [f"--config.{key}={value}" for key, value in settings.items()]
        ours = timed([sys.executable, "-m", "jaxrl", "benchmark", "--json", *words], {})
        # bfloat16 is the peer's faster setting exactly where it is ours.
        words = [f"--dtype={ours['dtype']}", f"--steps={flags.steps}", f"--new-tokens={limit}"]
        words += [
            f"--prompt-tokens={prompt}",
            f"--lengths={long_tailed_lengths(32, median, limit)}",
        ]
        script = Path(__file__).with_name("peer_trl.py")
        peer = timed([flags.peer_python, script, *words], KEEP_MEMORY)
        ratio = peer["seconds_per_step"] / ours["seconds_per_step"]
        print(json.dumps({"shape": name, "ratio": ratio, "jaxrl": ours, "trl": peer}), flush=True)


if __name__ == "__main__":
    main()
