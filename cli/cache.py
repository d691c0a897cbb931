"""`keras-cooc cache`."""

import click

from . import light
from .session import describe
from .text import visible


@click.group()
def cache() -> None:
    """List or clear cached features, checkpoints and data sets.

    The cache follows XDG_CACHE_HOME. All of it can be computed or downloaded again.
    """


@cache.command("list")
def list_entries() -> None:
    """Show what the cache holds, and how large it is."""
    found = light.cache.entries()
    if found:
        click.secho(f"{'Size':>9}  {'Changed':10}  Folder", bold=True)
    for entry in found:
        name = visible(f"{entry.kind}/{entry.folder.name}")
        click.echo(f"{_size(entry.size):>9}  {entry.changed:%Y-%m-%d}  {name}")
    total = _size(sum(entry.size for entry in found))
    folder = visible(light.storage.cache_folder())
    click.echo(f"{total:>9}  in {folder}" if found else "The cache is empty.")


@cache.command("clear")
@click.argument("kinds", nargs=-1, type=click.Choice(light.cache.KINDS))
def clear_entries(kinds: tuple[str, ...]) -> None:
    """Empty the cache, or only the kinds named. Models and pretrained weights stay."""
    try:
        removed = light.cache.clear(kinds or light.cache.KINDS)
    except OSError as error:
        raise click.ClickException(describe(error)) from error
    click.echo(f"Freed {_size(sum(entry.size for entry in removed))}.")


def _size(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
