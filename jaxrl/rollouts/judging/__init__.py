"""Rollouts that teach a model to judge: by critiques, by pairs or by labels."""
