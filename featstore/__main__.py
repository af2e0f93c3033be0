"""Where `featstore` and `python -m featstore` begin."""

from importlib import import_module

from featstore.packages import prefer_our_modules


def main() -> None:
    prefer_our_modules()
    import_module("cli").main(prog_name="featstore")


if __name__ == "__main__":
    main()
