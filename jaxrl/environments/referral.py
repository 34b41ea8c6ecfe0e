"""MMedAgent-RL's two decisions: whom to ask, and what to make of their opinions."""

import dataclasses

from jaxrl.environments.base import Advisers, Step
from jaxrl.errors import JaxrlError
from jaxrl.problem import Problem, text_of


@dataclasses.dataclass
class Referral:
    """The first turn names a specialty, and the second answers. Each earns 0.5 for its form.

    The columns are `specialty`, `options`, and `opinions`, with a list for each specialty. With a
    `specialist` model, that gives the one opinion.
    """

    problem: Problem
    adviser: Advisers
    _: dataclasses.KW_ONLY
    specialist: str = ""
    instruction: str = "First name the specialty to consult. Once you have heard it, answer.\n"
    instant = True

    def __post_init__(self) -> None:
        if missing := {"specialty", "options", "opinions"} - self.problem.columns.keys():
            raise JaxrlError(f"The environment referral needs the columns {sorted(missing)}.")
        self._ask = self.adviser(self.specialist) if self.specialist else None

    def reset(self) -> None:
        self._referred = False

    def step(self, action: str) -> Step:
        columns, choice = self.problem.columns, action.strip()
        right = choice == self.expert()
        valid = choice in columns["options" if self._referred else "opinions"]
        reward = right + 0.5 * valid
        info = {"invalid": not valid, "success": right and self._referred}
        if self._referred:
            return Step("", reward, True, info=info)
        self._referred, opinions = True, columns["opinions"].get(choice, ["?"])
        if self._ask and valid:
            opinions = [
                self._ask(f"You are a specialist in {choice}. {text_of(self.problem.prompt)}")
            ]
        return Step(",".join(opinions), reward, info=info | {"routed": right})

    def expert(self) -> str:
        return str(self.problem.answer if self._referred else self.problem.columns["specialty"])
