"""The errors for input that cannot be used."""


class InputError(ValueError):
    """Its message names the cause, and the file if there is one; the command line prints it without a traceback."""


class FitError(InputError):
    """The network's geometry could not be tied to the sensor, so there are no metres to give."""


class CheckpointError(InputError, RuntimeError):
    """Weights that cannot be had or do not fit. Also a `RuntimeError`, which is what the published package raises."""
