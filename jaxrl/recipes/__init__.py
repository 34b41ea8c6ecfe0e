"""Papers, each as a few changes to any config."""

# Importing a family lists its recipes.
from jaxrl.recipes import (  # noqa: F401
    advantages,
    agents,
    assistance,
    baselines,
    code,
    control,
    curricula,
    environments,
    filters,
    guidance,
    judged,
    lengths,
    objectives,
    preferences,
    process,
    replay,
    rewards,
    search,
    self_play,
    staged,
    studies,
    systems,
    trees,
    unlabelled,
    verified,
)
from jaxrl.recipes.base import RECIPES, Recipe, apply_recipes, read_recipes

__all__ = ["RECIPES", "Recipe", "apply_recipes", "read_recipes"]
