"""Opening a model's parts on the CPU, an NPU or a GPU, and knowing where they really ran.

`providers` is the table of vendors, and `targets` finds their devices on this machine. An `accelerator`
opens a model's parts on one of them.
"""
