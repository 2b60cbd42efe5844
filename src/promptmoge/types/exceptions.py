"""The errors for input that cannot be used."""


class InputError(ValueError):
    """Its message names the cause, and the file if there is one; the command line prints it without a traceback."""


class FitError(InputError):
    """The network's geometry could not be tied to the sensor, so there are no metres to give."""


class CheckpointError(InputError, RuntimeError):
    """Weights that cannot be had or do not fit. Also a `RuntimeError`, which is what the published package raises."""


def refuse_newer(stored: int, known: int, path: object = None) -> None:
    """Every stored format has a version. `path` names the file, where the caller's reader does not."""
    if stored > known:
        raise InputError(f"{f'{path}: ' if path else ''}saved by a newer promptmoge; upgrade to open it")
