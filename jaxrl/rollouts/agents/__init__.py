"""Rollouts for agents: from an expert, for search agents, and with learned prefaces."""
