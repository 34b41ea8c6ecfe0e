"""Papers, each as a few changes to any config."""

from jaxrl.recipes import agents, baselines, curricula, systems
from jaxrl.recipes.base import RECIPES, Recipe, apply_recipes, find_recipes

__all__ = [
    "RECIPES",
    "Recipe",
    "agents",
    "apply_recipes",
    "baselines",
    "curricula",
    "find_recipes",
    "systems",
]
