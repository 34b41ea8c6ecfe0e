"""The steps that stages 3 and 4 time."""

import dataclasses

from jaxrl.evaluation.benchmark import long_tailed_lengths


@dataclasses.dataclass(frozen=True)
class Workload:
    """Up to `steps` GRPO steps. At a `median` of 0, every completion is `limit` tokens long."""

    steps: int
    prompts: int
    group: int
    prompt_tokens: int
    median: int
    limit: int

    @property
    def lengths(self) -> list[int]:
        return long_tailed_lengths(self.prompts * self.group, self.median, self.limit)


FULL = {"W": Workload(6, 4, 8, 96, 0, 64), "L": Workload(2, 32, 8, 96, 1000, 8192)}
TINY = {"W": Workload(3, 2, 4, 16, 0, 8), "L": Workload(2, 4, 4, 16, 8, 32)}


def workload(name: str, tiny: bool) -> Workload:
    return (TINY if tiny else FULL)[name]
