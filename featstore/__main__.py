"""Where `featstore` and `python -m featstore` begin."""

import atexit
import gc
from importlib import import_module

from featstore.packages import prefer_our_modules


def main() -> None:
    # Importing torch makes a million objects, and searching them for garbage would take seconds.
    gc.set_threshold(50_000, 20)
    atexit.register(gc.freeze)
    prefer_our_modules()
    import_module("cli").main(prog_name="featstore")


if __name__ == "__main__":
    main()
