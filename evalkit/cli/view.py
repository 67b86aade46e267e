"""`evalkit view`"""

import sys
from pathlib import Path

import click

from evalkit.cli import options
from evalkit.cli.console import emit, say


@click.command("view")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option("-o", "--output", type=options.PATH, metavar="DIR", help="Write it as static files.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one is used."
)
@options.published
@options.reveal
def command(
    runs: tuple[Path, ...], output: Path | None, port: int, published: tuple[str, ...], reveal: bool
) -> None:
    """Look at runs' scores and transcripts in a browser."""
    import os
    import webbrowser

    from evalkit.catalog.published import read_all_published
    from evalkit.store.folder import read_runs
    from evalkit.viewer.publishing import open_server, write_site
    from evalkit.viewer.site import Site

    site = Site(read_runs(runs), read_all_published(published), reveal)
    if output:
        write_site(site, output)
        return emit(f"{output / 'index.html'}\n")
    server, url = open_server(site, port)
    with server:
        emit(f"{url}\n")
        say("Serving on this machine only. Ctrl-C ends it.")
        # Without a display, a text browser would take the terminal.
        if sys.stdout.isatty() and {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
            webbrowser.open(url)
        return server.serve_forever()
