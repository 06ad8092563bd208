"""Errors that reach the user as one message and an exit code, never as a traceback."""


class TidegateError(Exception):
    """Its text names what is wrong and, where it can, what to do."""

    exit_code = 1


class BadClusterFile(TidegateError):
    """Its text names the file, the key and the cause."""

    exit_code = 78
