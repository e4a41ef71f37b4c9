"""`jupyter agent`: cards, turns and the host, from a terminal with no notebook open."""

import argparse
import sys
from collections.abc import Callable, Sequence

from kernel_ext.cli import autoload, commands, doctor, mcp, prune
from kernel_ext.values.errors import AgentError
from kernel_ext.values.release import RELEASE
from kernel_ext.values.text import printable


def main(words: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(words))
    try:
        return int(arguments.pop("run")(**arguments) or 0)
    except AgentError as error:
        print(printable(str(error)), file=sys.stderr)
    except ConnectionError:
        print("The host went away meanwhile. Try again.", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jupyter agent", description=__doc__)
    parser.add_argument("--version", action="version", version=RELEASE)
    parser.set_defaults(run=commands.status)
    subparsers = parser.add_subparsers(metavar="COMMAND")

    def add(run: Callable[..., object]) -> argparse.ArgumentParser:
        listed = str(run.__doc__).replace("%", "%%")  # argparse formats it
        command = subparsers.add_parser(run.__name__, help=listed, description=run.__doc__)
        command.set_defaults(run=run)
        return command

    add(commands.status).add_argument("--json", action="store_true")
    add(commands.show).add_argument("id", metavar="ID", nargs="?")
    allow = add(commands.allow)
    allow.add_argument("id", metavar="ID")
    grant = allow.add_mutually_exclusive_group()
    grant.add_argument("--turn", action="store_true", help="and this tool for this turn or run")
    grant.add_argument("--always", action="store_true", help="and this tool from now on")
    allow.add_argument("-y", "--yes", action="store_true", help="do not ask to confirm")
    deny = add(commands.deny)
    deny.add_argument("id", metavar="ID")
    deny.add_argument("--reason", default="", help="for the model")
    answer = add(commands.answer)
    answer.add_argument("id", metavar="ID")
    answer.add_argument("text", metavar="TEXT", nargs="+")
    tell = add(commands.tell)
    tell.add_argument("id", metavar="ID")
    tell.add_argument("text", metavar="TEXT", nargs=argparse.REMAINDER)
    add(commands.cancel).add_argument("id", metavar="ID", nargs="?")
    add(commands.stop)
    add(mcp.mcp).add_argument("--session", metavar="NAME", help="if several kernels are shared")
    prune.add_arguments(add(prune.prune))
    add(doctor.doctor)
    add(autoload.enable).add_argument(
        "--user", action="store_true", help="for your IPython profile, not for this environment"
    )
    add(autoload.disable)
    return parser
