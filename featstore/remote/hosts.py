"""Addresses of services."""

import ipaddress
import re
from urllib.parse import urlsplit

from featstore.errors import SettingError, StoreError


def is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def service_address(given: str) -> str:
    """One spelling for each service, as that is the key of its cache."""
    scheme, _, rest = given.strip().partition(":")
    if (scheme := scheme.lower()) not in ("http", "https"):
        raise StoreError(
            f"A store is a folder, or an s3, http or https address, and not {scheme}://."
        )
    rest = re.sub(r"^//?|(/v1)?/*$", "", rest)
    try:
        address = urlsplit(f"{scheme}://{rest}")
        is_valid = address.hostname and address.port != 0 and not re.search(r"[@?#\s]", rest)
    except ValueError:
        is_valid = False
    if not is_valid:
        # It is not repeated, as it may hold a password.
        raise SettingError(
            "Write a service's address as http://host:8750, without a user or a query. A token "
            "goes in $FEATSTORE_TOKEN."
        )
    return f"{scheme}://{address.netloc.lower()}{address.path}"
