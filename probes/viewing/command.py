"""`featstore serve`. It lives here because featstore cannot import the views of probes."""

import click

from featstore.errors import require_extra
from featstore.terminal import print_json, print_line, results_option, store_options


@click.command()
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token."
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8750, help="0 picks one.  [default: 8750]"
)
@click.option("--token-file", metavar="PATH", help="Holds the token.  [default: $FEATSTORE_TOKEN]")
@results_option
@store_options
def serve(
    host: str,
    port: int,
    token_file: str | None,
    results: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Serve a store read-only, for others to slice and probe, with a page for a browser.

    \b
    Example:
      featstore serve --store /data/store
      featstore probe --layer 4 --store http://127.0.0.1:8750
    """
    for module in ("fastapi", "uvicorn"):
        require_extra(module, "serve", "featstore serve")
    from featstore.remote.tokens import find_token
    from featstore.service import running
    from featstore.storage.layout import Layout
    from probes.viewing.views import ProbeViews

    layout, token = Layout.at(store, results), find_token(token_file)

    def announce(address: str) -> None:
        if as_json:
            print_json({"url": address, "store": str(layout), "token": bool(token)}, one_line=True)
        else:
            print_line(f"Serving {layout} at {address}{', with a token' * bool(token)}")

    running.serve(layout, ProbeViews(), host, port, token, announce)
