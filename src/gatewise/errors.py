"""The errors that gatewise raises on purpose."""


class GatewiseError(ValueError):
    """A refusal that the user can act on: the message names the cause and the fix."""


class CompileError(GatewiseError):
    """A cell that cannot become a kernel. It may still run in the Python loop."""
