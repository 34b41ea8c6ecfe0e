"""Runs every general method on the test bed of its family, and publishes the scores."""
