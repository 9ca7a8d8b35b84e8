"""The eight-bit schemes, and the graphs that measure what they lose."""
