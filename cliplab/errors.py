"""The error for mistakes that the user can put right."""


class InputError(ValueError, RuntimeError):
    """Bad input. The message names the thing, the cause and the next step.

    Commands print it as one line. It is also a RuntimeError, because programs
    written for OpenAI's `clip` package expect that.
    """
