"""The `promptmoge` command. Commands import what they need when they run, so that help is instant."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tyro

from promptmoge.cli.calibrate import Calibrate
from promptmoge.cli.demo import Demo
from promptmoge.cli.infer import Infer
from promptmoge.cli.room import Export, Fuse
from promptmoge.cli.train import Train
from promptmoge.cli.view import View
from promptmoge.core.errors import InputError


@contextmanager
def short_errors() -> Iterator[None]:
    """Ends the program with one line, not a traceback, for faults that are the user's to mend."""
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def main(arguments: list[str] | None = None) -> None:
    with short_errors():
        command: Any = tyro.extras.subcommand_cli_from_dict(
            {command.__name__.lower(): command for command in (Demo, Infer, Fuse, Export, View, Calibrate, Train)},
            prog="promptmoge",
            description="Sharp geometry in metres from one photo and a phone's LiDAR.",
            args=arguments,
            config=(tyro.conf.OmitSubcommandPrefixes, tyro.conf.OmitArgPrefixes),
        )
        command.run()
