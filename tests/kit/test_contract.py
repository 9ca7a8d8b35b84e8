"""Our models pass the contract test, and the test notices models that should not."""

import itertools

import pytest

from flm_plugins.base import Capabilities, Finish, Model, Options, Token
from flm_plugins.base.testing import ModelContract
from flm_plugins.minicpm_v47 import Toy


class TestToy(ModelContract):
    """MiniCPM-V's plugin. SmolVLM's runs with its other tests of real weights."""

    model_class = Toy


class Faulty(Model):
    name = "Faulty"
    capabilities = Capabilities(vision=True, logprobs=True, thinking=True, tools=True, structured_output=True)
    counter = itertools.count()

    def generate(self, request):
        for picture in request.pictures:
            picture.pixels[:] = 0
        yield str(next(self.counter))


@pytest.mark.parametrize(
    ("test", "complaint"),
    [
        ("test_answers_depend_on_the_request_alone", "alternate"),
        ("test_plans_while_unloaded_and_loads_again", "changes after unload"),
        ("test_takes_pictures_if_declared", "read-only"),
        ("test_gives_logprobs_if_declared", "bad logprobs"),
        ("test_keeps_reasoning_to_requests_for_it", "no reasoning"),
        ("test_fits_a_schema_if_declared", "does not fit"),
        ("test_calls_a_required_tool_if_declared", "expected one call"),
    ],
)
def test_a_fault_is_noticed(tmp_path, test, complaint):
    with pytest.raises((AssertionError, ValueError), match=complaint):
        getattr(ModelContract(), test)(Faulty(Options(store=tmp_path)))


@pytest.mark.parametrize(
    ("events", "complaint"),
    [([], "no token"), ([b"bytes"], "not an event"), ([Finish("stop"), Token("late")], "follow Finish")],
)
def test_bad_events_are_noticed(tmp_path, events, complaint):
    model = Faulty(Options(store=tmp_path))
    model.generate = lambda request: iter(events)
    with pytest.raises(AssertionError, match=complaint):
        ModelContract().test_answers(model)


def test_a_bad_name_and_a_missing_entry_point_are_noticed():
    contract = type("Contract", (ModelContract,), {"model_class": Faulty})()
    with pytest.raises(AssertionError, match="family:tag"):
        contract.test_is_named_family_colon_tag()
    with pytest.raises(AssertionError, match="entry point"):
        contract.test_is_offered_through_an_entry_point()
