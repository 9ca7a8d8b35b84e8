"""transformers as the reference for MiniCPM-V 4.7. Only `reference` imports torch."""
