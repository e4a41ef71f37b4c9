"""`python -m benchmarks [NAME ...]` measures, and prints the figures. Run it on a quiet machine."""

import argparse
from importlib import import_module

NAMES = (
    "peers",
    "streaming",
    "host",
    "storage",
    "context",
    "outline",
    "delegation",
    "undo",
    "rows",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    for name in names:
        print(f"\n{name}", flush=True)
        for what, figure in import_module(f"benchmarks.{name}").measure().items():
            print(f"{figure:12.3f}  {what}", flush=True)


if __name__ == "__main__":
    main()
