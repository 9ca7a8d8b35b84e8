"""OpenAI's chat completions and plain completions, with FastFlowLM's additions."""
