"""The CPU's provider, entered in the table as an accelerator: all the real code runs, with no hardware."""

from flm_plugins.base import Message, Options, Picture, Request, Sampling, Token
from flm_plugins.base.runtime.devices.providers import CPU, Provider
from flm_plugins.minicpm_v47 import Toy
from tests.minicpm.colours import frames

NPU = Provider(name=CPU, kind="npu", install="buy one", opset=17, cache="cache_dir", reserved=("cache_dir",))
GPU = Provider(name=CPU, kind="gpu", install="buy one")
HALF_GPU = Provider(name=CPU, kind="gpu", install="buy one", half_attention=True)
"""Gets the graphs that CUDA does."""
IDLE = Provider(name="AzureExecutionProvider", kind="npu", install="buy another")
"""Every stock wheel has this provider, and it takes no standard operator."""


def toy(store, **options):
    return Toy(Options(store=store, threads=1, **options))


def loaded(store, **options):
    model = toy(store, **options)
    model.load()
    return model


def prepare(model):
    """Return the labels of the progress bars, as one text."""
    labels = set()
    model.prepare(lambda label, *_: labels.add(label))
    return " ".join(labels)


def name_colours(model, colours):
    message = Message("user", (*map(Picture, frames(colours)), "What colours?"))
    events = model.generate(Request((message,), max_tokens=16, sampling=Sampling(temperature=0)))
    return "".join(event.text for event in events if isinstance(event, Token))
