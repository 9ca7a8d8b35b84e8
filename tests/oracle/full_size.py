"""Hold the plugin to transformers on a full-size checkpoint, and report how far int8 is from fp32 there.

It needs the `oracle` extra, 12 GB of memory and 8 GB of disk.
"""

import tempfile
from pathlib import Path

import click

from tests.oracle.cases import CASES
from tests.oracle.compare import TOLERANCE, load_model, logprob_gaps, open_model, prompt_summary, speller
from tests.oracle.reference import Oracle
from tests.oracle.stored import summarise

DEFAULT_CASES = ("text", "one frame", "sliced portrait, then small", "several turns")


def ask_oracle(folder, names):
    oracle = Oracle(folder)
    return {name: summarise(oracle.answer(CASES[name])) for name in names}


def compare(folder, store, precision, answers):
    model, spell, agrees = load_model(folder, store, precision, threads=None), speller(folder), True
    for name, expected in answers.items():
        same_prompt = prompt_summary(model, CASES[name]).items() <= expected.items()
        gaps, same_tokens = logprob_gaps(model, CASES[name], expected, spell)
        tokens = f"all {len(gaps)}" if same_tokens else f"the first {len(gaps) - 1}"
        click.echo(
            f"{precision}, {name}: ids and positions {'equal' if same_prompt else 'DIFFER'}, "
            f"{tokens} greedy tokens equal, log-probabilities within {max(gaps):.4f}"
        )
        agrees &= same_prompt and same_tokens and max(gaps) <= TOLERANCE
    return agrees


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--case", "names", type=click.Choice(CASES), multiple=True, default=DEFAULT_CASES)
@click.option("--store", type=click.Path(path_type=Path), help="Keep the converted graphs here.")
def main(folder, names, store):
    with tempfile.TemporaryDirectory() as scratch:
        store = store or Path(scratch)
        answers = ask_oracle(folder, names)
        agrees = compare(folder, store, "fp32", answers)
        compare(folder, store, "int8", answers)
        check = open_model(folder, store, "int8", threads=None).check(lambda *_: None)
        click.echo(f"int8 against fp32, on the built-in pictures: {dict(check.facts)}")
    if not agrees:
        raise click.ClickException("fp32 does not agree with transformers.")


if __name__ == "__main__":
    main()
