"""The token that a service asks for and a client sends. No message ever shows it."""

import codecs
import os
import re
from pathlib import Path

from featstore.errors import SettingError


def find_token(file: str | None = None) -> str | None:
    """From `file`, else $FEATSTORE_TOKEN, else the file that $FEATSTORE_TOKEN_FILE names."""
    if not file and (token := os.environ.get("FEATSTORE_TOKEN", "").strip()):
        return _checked(token, "$FEATSTORE_TOKEN")
    if not (file := file or os.environ.get("FEATSTORE_TOKEN_FILE")):
        return None
    try:
        data = Path(file).expanduser().read_bytes()
    except OSError as error:
        # Not its name, which may be the token itself, given by mistake.
        problem = f"The token's file cannot be read ({error.strerror})."
        raise SettingError(f"{problem} Check --token-file or $FEATSTORE_TOKEN_FILE.") from None
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return _checked(data.decode("utf-16" if is_wide else "utf-8-sig", "replace").strip(), file)


def _checked(token: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]{1,1000}", token):
        raise SettingError(
            f"{source} must hold one token of up to 1,000 ASCII characters, without spaces. Make "
            "one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
        )
    return token
