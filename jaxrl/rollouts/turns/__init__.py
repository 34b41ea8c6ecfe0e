"""The other side of an episode with several turns: tools or an environment."""
