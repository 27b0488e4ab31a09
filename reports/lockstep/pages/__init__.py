"""The HTML pages of runs, nights, diffs and histories."""
