"""Errors that end a command with one line and one of Lockstep's exit statuses."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class CommandError(Exception):
    """Something that the user can put right, so it needs no traceback."""

    status: int

    def report(self) -> int:
        """Prints the error as one line and returns the exit status."""
        line = " ".join(str(self).splitlines())
        # The harness reads the cause, to print it itself or to give it as the reason for a skip.
        if os.environ.get("LOCKSTEP_ERRORS_TO_STDOUT"):
            print(line)
        else:
            print("error:", line, file=sys.stderr)
        return self.status


class InputError(CommandError):
    """Bad usage or input."""

    status = 2


class MachineError(CommandError):
    """The machine lacks something that is required."""

    status = 3


@contextmanager
def imports_for(purpose: str) -> Iterator[None]:
    """Around imports of packages that this Python may lack. `purpose` is a plural: "reports"."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MachineError(f"{sys.executable}: {purpose} need the module {error.name}") from error
