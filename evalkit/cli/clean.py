"""`evalkit clean`"""

import click

from evalkit.cli.console import emit, say


@click.command("clean")
@click.option("--kept", is_flag=True, help="Also remove the sandboxes that --keep-sandbox left.")
def command(kept: bool) -> None:
    """Remove the containers and networks of killed runs."""
    from evalkit.core.text import count
    from evalkit.sandbox.orphans import remove_orphans

    removed = remove_orphans(kept_too=kept)
    emit("".join(f"{name}\n" for name in removed))
    say(f"Removed {count(len(removed), 'leftover')}.")
