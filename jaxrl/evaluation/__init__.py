"""Measuring models and runs: evaluation, the report and the benchmark."""
