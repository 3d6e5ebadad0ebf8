"""The errors that the commands print as one line."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Work that started and could not finish, such as a diverged loss."""
