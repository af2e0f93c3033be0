"""What the report's page and the service's share."""

import jinja2

from featstore.wording import printable


def html_environment(undefined: type[jinja2.Undefined] = jinja2.Undefined) -> jinja2.Environment:
    """Words and names come from files, so their markup and control characters are escaped."""
    return jinja2.Environment(
        autoescape=True,
        undefined=undefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
