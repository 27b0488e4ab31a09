"""`python -m lockstep.growth COMPARISON.json FILE` draws the figure of `compare --plot`."""

import logging
import sys
from pathlib import Path

from lockstep.errors import CommandError, imports_for

if __name__ == "__main__":
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        with imports_for("plots"):
            from lockstep.explanation.comparison import draw

        draw(Path(sys.argv[1]), Path(sys.argv[2]))
    except CommandError as failure:
        sys.exit(failure.report())
