"""`promptmoge calibrate`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from promptmoge.cli.options import warn
from promptmoge.types.exceptions import InputError


@dataclass(frozen=True, kw_only=True)
class Calibrate:
    """Fit a device's calibration table, from frames with true depth or from a scan of a printed board."""

    captures: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Scans of the board from several distances, or frames that have true depth."""
    out: Path = Path("calibration.json")
    """The table to write."""
    print_board: Path | None = None
    """Write the board to this .pdf or .png, for printing."""
    square_mm: float = 22.0
    """A square's side on the print. Measure all 11 and divide: 1 % wrong here is 1 % wrong in every depth."""

    def run(self) -> None:
        if not self.captures and not self.print_board:
            raise InputError("give scans to fit a table on, or --print-board board.pdf to begin")
        if self.print_board and self.print_board.suffix.lower() not in (".pdf", ".png"):
            raise InputError(f"{self.print_board}: the board must be a .pdf or a .png")
        if not 1 <= self.square_mm <= 1000:
            raise InputError("--square-mm must be from 1 to 1000")

        from promptmoge.calibration.board import Board
        from promptmoge.calibration.fitting import collect, fit_and_check
        from promptmoge.io.captures.detect import open_capture
        from promptmoge.io.tables import write_table
        from promptmoge.types.calibration import BIN_EDGES

        board = Board(self.square_mm / 1000)
        if self.print_board:
            board.save(self.print_board)
            print(f"Wrote {self.print_board}. Print it at 100 %, glue it flat, and scan it from near to far.")
        if not self.captures:
            return
        frames = [pairs for path in self.captures for pairs in collect(open_capture(path), board, warn)]
        try:
            table = fit_and_check(frames)
        except InputError as error:
            raise InputError(f"{', '.join(map(str, self.captures))}: {error}") from error
        write_table(self.out, table)
        check, bins = table["held_out"], [number for number, count in enumerate(table["frames"]) if count]
        print(
            f"Fitted {len(frames) - check['frames']} frames, from {BIN_EDGES[bins[0]]} to {BIN_EDGES[bins[-1] + 1]} m."
        )
        before, after = check["error_before"], check["error_after"]
        print(f"Error on {check['frames']} other frames: {before:.2%} before, {after:.2%} after.")
        advice = f"use it with --calibration {self.out}" if after < before else "it does not help"
        print(f"Wrote {self.out}; {advice}.")
