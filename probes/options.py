"""The flags that say which results are meant, shared by probe, compare and report."""

from collections.abc import Callable
from typing import Any

import click

from featstore.terminal import together
from probes.defaults import MISSING, POOLINGS
from probes.training.settings import PROBES


def result_options(**defaults: str) -> Callable[[Any], Any]:
    """`defaults` are those of the command, as its help shows them."""

    def option(*flags: str, text: str, **settings: Any) -> Callable[[Any], Any]:
        default = defaults.get(flags[0].removeprefix("--").replace("-", "_"))
        return click.option(
            *flags, help=text + (f"  [default: {default}]" if default else ""), **settings
        )

    return together(
        option("--layer", "--layers", "layers", text="4, 0-4, 0,2 or all; 1+2 concatenates."),
        option("--model", metavar="NAMES", text="As named in the store, or all."),
        option("--corpus", metavar="NAMES", text="As named in the store, or all."),
        option("--test-corpus", metavar="NAMES", text="Score on these corpora's test words."),
        option("--task", metavar="NAMES", text="Label columns; word@-2; arc, distance or depth."),
        option(
            "--where",
            metavar="COLUMN=VALUES",
            multiple=True,
            text="Only these words: upos=NOUN or 'position>0'.",
        ),
        option("--missing", type=click.Choice(MISSING), text="Words without a label."),
        option("--label-map", metavar="FILE", text="A fine tag and its coarse class on each line."),
        option("--one-tag", metavar="NAME", text="This tag against all the others."),
        option(
            "--pooling", type=click.Choice(POOLINGS), text="Of the words, for a label per sentence."
        ),
        option("--units", metavar="UNITS", text="Only these, as in 3,7,10-12."),
        option(
            "--target-counts", metavar="LOW-HIGH", text="How often word@N's targets are in train."
        ),
        option("--train-fraction", metavar="SHARES", text="Of the sentences, as in 0.01,0.1,1."),
        option("--train-words", type=int, text="Train on this many words."),
        option("--seed", metavar="SEEDS", text="One, or as in 0,1,2."),
        option("--probe", type=click.Choice(list(PROBES)), text="The classifier."),
        option(
            "--hidden", type=int, text="Units in the hidden layer, or the structural probe's rank."
        ),
        option("--dropout", type=float, text="The share of them that is dropped."),
        option("--epochs", type=int, text="At most."),
        option("--batch-size", type=int, text="Words in a step."),
        option("--learning-rate", type=float, text="At the start."),
        option("--weight-decay", type=float, text="An L2 penalty on the weights."),
        option("--l1", type=float, text="An L1 penalty on them."),
        option(
            "--standardize/--no-standardize",
            default=None,
            text="Scale each unit, which the papers' probes do not.",
        ),
    )


def given_flags(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value != ()}


meta_option = click.option(
    "--meta", metavar="KEY=VALUES", multiple=True, help="Only models with this metadata."
)
classes_option = click.option(
    "--classes", metavar="FILE", help="A label map, to pool the F1 of fine tags by class."
)
