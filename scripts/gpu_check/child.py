"""The process of one part."""

import contextlib
import importlib
import json
import sys
import traceback
from pathlib import Path

from scripts.gpu_check.job import NO_ACCELERATOR, Job, NoAccelerator, OutOfTime
from scripts.gpu_check.parts import PARTS
from scripts.gpu_check.results import Results


def run(job: Job) -> int:
    part = PARTS[job.part]
    try:
        with contextlib.suppress(OutOfTime):
            importlib.import_module(f"scripts.gpu_check.{part.module}").run(job, *part.arguments)
    except NoAccelerator as error:
        job.fail(str(error))
        return NO_ACCELERATOR
    except Exception as error:  # Compilers and drivers raise errors of every type.
        traceback.print_exc()
        job.fail(f"{type(error).__name__}: {str(error)[:1000]}")
    return 0


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    out, model, scratch = (Path(given.pop(key)) for key in ("out", "model", "scratch"))
    sys.exit(run(Job(results=Results(out), model=model, scratch=scratch, **given)))
