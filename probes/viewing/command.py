"""`featstore serve`. It lives here because featstore cannot import the views of probes."""

import click

from featstore.errors import require_extra
from featstore.terminal import print_json, print_line, results_option, store_options


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Any but loopback needs a token of yours.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8750, help="0 picks one.  [default: 8750]"
)
@click.option(
    "--token-file",
    metavar="PATH",
    help="Holds the token.  [default: $FEATSTORE_TOKEN, else a new one]",
)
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
    from featstore.remote.http import given_tokens
    from featstore.service import app
    from featstore.store import layout_of
    from probes.viewing.views import ProbeViews

    layout, token = layout_of(store, results), given_tokens(token_file).get(None)

    def announce(where: app.Addresses) -> None:
        if as_json:
            print_json({**where._asdict(), "store": str(layout), "token": True}, one_line=True)
            return
        print_line(f"Serving {layout} at {where.url}")
        print_line(f"In a browser, open {where.page}" + " and give your token" * bool(token))
        print_line(f"Your own commands on this machine find a token in {where.token_file}")

    app.serve(layout, ProbeViews(), host, port, token, announce)
