"""OpenAI's responses. Nothing is stored, so each request carries its whole conversation."""
