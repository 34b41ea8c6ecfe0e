"""`make gpu-check`: the real job on one card, from a bare checkout. See docs/performance.md."""
