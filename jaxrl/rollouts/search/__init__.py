"""Rollouts that search over steps, or go on from the middle of an attempt."""
