"""The `promptmoge` command. Commands import what they need when they run, so that help is instant."""

import argparse
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tyro

from promptmoge.cli.bench import Bench
from promptmoge.cli.calibrate import Calibrate
from promptmoge.cli.convert import Convert
from promptmoge.cli.demo import Demo
from promptmoge.cli.evaluate import Eval
from promptmoge.cli.export import Export
from promptmoge.cli.fuse import Fuse
from promptmoge.cli.infer import Infer
from promptmoge.cli.plan import Plan
from promptmoge.cli.train import RECIPES, Compress
from promptmoge.cli.view import View
from promptmoge.io.scratch import exit_on_sigterm
from promptmoge.types.exceptions import InputError


@contextmanager
def short_errors() -> Iterator[None]:
    """Ends the program with one line, not a traceback, for faults that are the user's to mend."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot encode every file name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with exit_on_sigterm():
            yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


class Train:
    """Train a model, by one of several recipes."""


_COMMANDS = {
    command.__name__.lower(): command
    for command in (Demo, Infer, Fuse, Plan, Export, View, Calibrate, Train, Compress, Eval, Convert, Bench)
}


def _parse(commands: dict[str, Any], program: str, description: str, arguments: list[str]) -> Any:
    """Only the chosen command's options are read, since reading every command's would slow --help."""
    if arguments and arguments[0] in commands:
        name, *rest = arguments
        if commands[name] is Train:
            return _parse(RECIPES, f"{program} {name}", str(Train.__doc__), rest)
        return tyro.cli(commands[name], prog=f"{program} {name}", args=rest)
    parser = argparse.ArgumentParser(program, description=description)
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in commands.items():
        choices.add_parser(name, help=command.__doc__)
    return parser.parse_args(arguments)  # which prints the help or the error, and exits


def main(arguments: list[str] | None = None) -> None:
    description = "Sharp geometry in metres from one photo and a phone's LiDAR."
    with short_errors():
        _parse(_COMMANDS, "promptmoge", description, sys.argv[1:] if arguments is None else arguments).run()
