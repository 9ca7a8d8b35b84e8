"""Running a model: a request becomes a `Prompt` and a `Sequence`, which `step.Engine` advances."""
