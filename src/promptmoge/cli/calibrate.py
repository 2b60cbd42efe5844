"""`promptmoge calibrate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro

from promptmoge.cli.options import warn
from promptmoge.types.exceptions import InputError, OutputError

if TYPE_CHECKING:
    from promptmoge.calibration.board import Board
    from promptmoge.calibration.fitting import Pairs
    from promptmoge.types.capture import Capture

_MEASURED, _MULTI_VIEW = "measured", "multi-view"  # what a table was fitted to


@dataclass(frozen=True, kw_only=True)
class Calibrate:
    """Fit a device's calibration table, from a scan of a printed board, frames with true depth, or any posed scan."""

    captures: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Scans of the board, or frames with true depth. Any other scan gives only how the bias changes with range."""
    out: Path = Path("calibration.json")
    """The table to write."""
    print_board: Path | None = None
    """Write the board to this .pdf or .png, for printing."""
    square_mm: float = 22.0
    """A square's side on the print. Measure all 11 and divide: 1 % wrong here is 1 % wrong in every depth."""
    overwrite: bool = False
    """Replace files that promptmoge did not write, or that came from other scans."""

    def _write_board(self, board: "Board", path: Path) -> None:
        from promptmoge.io.atomic import staged

        with staged(path.parent) as scratch:
            board.save(scratch / path.name)
            if path.is_file() and not self.overwrite and path.read_bytes() != (scratch / path.name).read_bytes():
                raise OutputError(f"{path}: exists, and is not this board; choose another name, or pass --overwrite")
        print(f"Wrote {path}. Print it at 100 %, glue it flat, and scan it from near to far.")

    def _print_summary(self, table: dict[str, Any], frames: int) -> None:
        from promptmoge.types.calibration import BIN_EDGES

        check = table["held_out"]
        bins = [number for number, count in enumerate(table["frames"]) if count]
        print(f"Fitted {frames - check['frames']} frames, from {BIN_EDGES[bins[0]]} to {BIN_EDGES[bins[-1] + 1]} m.")
        before, after = check["error_before"], check["error_after"]
        print(f"Error on {check['frames']} other frames: {before:.2%} before, {after:.2%} after.")
        if table["truth"] == _MULTI_VIEW:
            print(
                "With no board in view, the truth was multi-view depth, which takes its scale from the sensor. So this "
                "table mends only how the bias changes with range. For the scale, scan the board (--print-board)."
            )
        advice = f"use it with --calibration {self.out}" if after < before else "it does not help"
        print(f"Wrote {self.out}; {advice}.")

    @staticmethod
    def _collect(captures: list["Capture"], board: "Board") -> tuple[list["Pairs"], str]:
        """The pairs of each frame, and the kind of their truth."""
        from promptmoge.calibration.pairs import measured_pairs, multi_view_pairs

        if frames := [pairs for capture in captures for pairs in measured_pairs(capture, board, warn)]:
            return frames, _MEASURED
        try:
            return [pairs for capture in captures for pairs in multi_view_pairs(capture)], _MULTI_VIEW
        except InputError as error:
            raise InputError(f"{error}; and no frame has true depth or a clear view of the board") from error

    def _fit(self, board: "Board") -> None:
        from promptmoge.calibration.fitting import fit_and_check
        from promptmoge.cli.outputs import claim_result
        from promptmoge.io.captures.detect import open_capture
        from promptmoge.io.fingerprints import scan_fingerprint
        from promptmoge.io.tables import write_table

        captures = [open_capture(path) for path in self.captures]
        with claim_result(
            self.out,
            source="+".join(sorted(map(scan_fingerprint, captures))),
            telltale="log_ratio",
            default_name=self.out == Calibrate.out,
            overwrite=self.overwrite,
            inputs=[file for capture in captures for record in capture.records for file in record.sources],
            whole_folder=False,
        ) as output:
            for assumption in dict.fromkeys(line for capture in captures for line in capture.assumptions):
                print(f"Assumed: {assumption}")
            frames, truth = self._collect(captures, board)
            try:
                table = fit_and_check(frames) | {"truth": truth}
            except InputError as error:
                raise InputError(f"{', '.join(map(str, self.captures))}: {error}") from error
            with output.staged() as scratch:
                write_table(scratch / self.out.name, table)
        self._print_summary(table, len(frames))

    def run(self) -> None:
        if not self.captures and not self.print_board:
            raise InputError("give scans to fit a table on, or --print-board board.pdf to begin")
        if self.print_board and self.print_board.suffix.lower() not in (".pdf", ".png"):
            raise InputError(f"{self.print_board}: the board must be a .pdf or a .png")
        if not 1 <= self.square_mm <= 1000:
            raise InputError("--square-mm must be from 1 to 1000")

        from promptmoge.calibration.board import Board

        board = Board(self.square_mm / 1000)
        if self.print_board:
            self._write_board(board, self.print_board)
        if self.captures:
            self._fit(board)
