"""Finding how fast a model may run, by measuring it on this machine with these weights.

`scenes` has what the model is asked, and `probes` compares its answers with fp32's. `precision` searches for
the fastest recipes that agree well enough, and `step_down` decides what each new attempt gives up. A device
gets a `trial`, batching is tested for `invariance`, and `run_plan` stores the outcome. `modes` does
the same for the tower of another downsample mode, when a request first needs it.
"""
