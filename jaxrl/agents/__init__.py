"""The user's own agent, which asks the policy through OpenAI's chat completions."""
