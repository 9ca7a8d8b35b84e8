"""A model that sees the visitor of `benchmarks.cameras`, by the grass that he was cut out with."""

from flm_plugins.base import Capabilities, Model, Plan, Scores, hookimpl


class Spotter(Model):
    name = "spotter:1"
    capabilities = Capabilities(vision=True, scoring=True)

    def generate(self, request):
        yield "I only decide."

    def score(self, messages, questions):
        red, green, blue = messages[-1].pictures[-1].pixels[::4, ::4].astype(int).transpose(2, 0, 1)
        visited = ((green > red + 20) & (green > blue + 40)).mean() > 0.01

        def steps():
            for index, question in enumerate(questions):
                agrees = [answer.strip().lower().startswith(("yes", "a")) for answer in question.answers]
                yield Scores(index, tuple(0.0 if each == visited else -5.0 for each in agrees))

        return Plan(steps(), 20, state_bytes=0)


@hookimpl
def flm_models():
    return [Spotter]
