"""A package, so that an installed one of this name cannot hide it from `python -m`."""
