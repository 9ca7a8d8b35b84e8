"""Running the plugin without a server, and holding it to the oracle's summary of an answer."""

from flm_plugins.base import Options, Token
from flm_plugins.base.runtime.text.vocabulary import Vocabulary
from flm_plugins.minicpm_v47 import MiniCpmV47
from tests.oracle.stored import digest

TOLERANCE = 0.005
NO_CACHES = {"view_cache_bytes": 0, "key_frame_cache_bytes": 0, "prefix_cache_bytes": 0}


def open_model(folder, store, precision="fp32", threads=1, **options):
    return MiniCpmV47(Options(store=store, model_dir=folder, precision=precision, threads=threads, **options))


def load_model(*arguments, **options):
    model = open_model(*arguments, **options)
    model.load()
    return model


def tokens_of(events):
    return [event for event in events if isinstance(event, Token)]


def speller(folder):
    return Vocabulary(folder / "tokenizer.json", frozenset()).spell


def prompt_summary(model, request):
    prompt = model.instance().planner.prompt(request)
    return {
        "prompt_tokens": len(prompt.ids),
        "ids": digest(prompt.ids),
        "positions": digest(prompt.positions.T),
    }


def logprob_gaps(model, request, expected, spell):
    """For each token until the answers part, the largest gap among the oracle's likeliest tokens."""
    gaps = []
    ours = tokens_of(model.generate(request))
    for token, expected_id, top in zip(ours, expected["tokens"], expected["top"], strict=True):
        found = {entry.token: entry.logprob for entry in token.logprob.top}
        gaps.append(max(abs(found.get(spell(id_), float("inf")) - logprob) for id_, logprob in top))
        if token.logprob.token != spell(expected_id):
            return gaps, False
    return gaps, True


def disagreements(model, request, expected, spell):
    """The names of what differs: none, if the plugin is right."""
    found = {key for key, value in prompt_summary(model, request).items() if value != expected[key]}
    gaps, same_tokens = logprob_gaps(model, request, expected, spell)
    if not same_tokens:
        found.add("tokens")
    if not all(gap <= TOLERANCE for gap in gaps):
        found.add("logprobs")
    return found
