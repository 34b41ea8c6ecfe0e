"""Rollouts in which models make the problems, or score each other."""
