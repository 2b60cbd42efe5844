"""The names that the learned sensor still imports."""

from promptmoge.models.small.resampling import double
from promptmoge.models.small.stencils import blur
from promptmoge.models.small.stencils import gradient as slopes

__all__ = ["blur", "double", "slopes"]
