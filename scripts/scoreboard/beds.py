"""The test beds, and the arms that run on each."""

from typing import NamedTuple


class Bed(NamedTuple):
    """A built-in config, and how it is judged. Arms are written as `--recipe` takes them.

    Attributes:
        planted: The problem in it, for the manual.
        told: What its oracle is told, for the manual.
        methods: Separated by white space. Their settings only fit them to the bed: none is tuned.
    """

    planted: str
    told: str
    oracle: str
    methods: str
    metric: str = "eval/accuracy"
    baseline: str = "grpo"

    @property
    def twin(self) -> str:
        """The baseline with other random draws. With the same ones, it would have the same bits."""
        return f"{self.baseline},rollout.method=redrawn"

    @property
    def arms(self) -> list[str]:
        return [self.baseline, self.twin, self.oracle, *self.methods.split()]


_LEARNABLE = "grpo,subset.oracle=where,subset.oracle.column=learnable,subset.oracle.values=True"
_JUDGE = "models.judge=jaxrl.demos.scripted.judges"

BEDS = {
    "needle": Bed(
        "Of 16 sources, 2 can be learned. 7 are solved already, and 7 have random answers.",
        "trains on those 2 alone",
        _LEARNABLE,
        """dump sec alp_gmm cures cyclical gain_rl pcl pass_rate_filter confucius self_filter limr
        one_shot drive dapo glm_thinking skillmimic_v2 vla_rl arpo modomodo vision_g1""",
    ),
    "ladder": Bed(
        "Words have five lengths. The longest are 90% of the data, and are almost never solved.",
        "opens one level after another, and rehearses the earlier ones",
        "grpo,curriculum=promotion",
        """easy_to_hard human_order climb sari multi_domain pcurl alp_gmm teach_my_agent qarl
        adcl_egsr ghpo,rollout.method.template= seele relift sasr rl_plus ampo carft light_r1 a_lol
        tensor_bleu self_referential sft""",
    ),
}
