"""The errors that are the user's to mend."""


class InputError(ValueError):
    """Its message names the cause, and the file if there is one; the command line prints it without a traceback."""


class UnitError(InputError):
    """Depth whose median, read as metres, is `median`, which no scene has."""

    def __init__(self, message: str, median: float = float("nan")) -> None:
        super().__init__(message)
        self.median = median


class MismatchError(InputError):
    """The depth does not show the photo's view."""


class FitError(InputError):
    """The network's geometry could not be tied to the sensor, so there are no metres to give."""


class CheckpointError(InputError, RuntimeError):
    """Weights that cannot be had or do not fit. Also a `RuntimeError`, which is what the published package raises."""


class OutputError(InputError):
    """The place named for the output cannot be used: it is taken, in use by another run, or not writable."""


class WriteError(OSError):
    """The disk filled up, or a file outgrew its limit. `filename` is the folder that was being written."""

    def __str__(self) -> str:
        return f"{self.filename}: cannot write there: {self.strerror}"
