"""OpenAI's chat completions, with FastFlowLM's additions."""
