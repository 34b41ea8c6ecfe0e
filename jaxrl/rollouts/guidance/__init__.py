"""Rollouts in which the policy gets help: solutions, hints, critiques or subproblems."""
