"""The entry point. Nothing that it imports may load TensorFlow, or `--help` would take seconds."""

import click

from .cache import cache
from .embed import embed
from .enroll import enroll
from .evaluate import evaluate
from .explain import explain
from .export import export
from .fit import fit
from .predict import predict


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    "keras-cooc",
    cls=_InOrder,
    commands=[fit, evaluate, predict, explain, enroll, embed, export, cache],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="To see it work, run: keras-cooc fit demo",
)
@click.version_option(package_name="keras-cooc")
def main() -> None:
    """Tell look-alike classes apart in photos."""
