"""The lanes' outcomes as Markdown, for a CI job's summary."""

import re
from collections.abc import Sequence

from lanes.lane import Lane

TAIL_LINES = 40
LINE_WIDTH = 300


def outcome(lane: Lane) -> str:
    if lane.seconds is None:
        return "not finished"
    return "FAILED" if lane.failures else "passed"


def _fenced(lines: Sequence[str]) -> list[str]:
    text = "\n".join(line[:LINE_WIDTH] for line in lines)
    longest = max((len(run) for run in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return [fence, text, fence, ""]


def _details(lane: Lane) -> list[str]:
    lines = []
    if lane.notes:
        lines += [*(f"- {note}" for note in lane.notes), ""]
    if lane.failures:
        lines += _fenced(lane.failures[:TAIL_LINES])
        lines += [f"The end of `{lane.log.name}`:", ""]
        lines += _fenced(lane.output().splitlines()[-TAIL_LINES:])
    if lane.markdown:
        lines += [lane.markdown]
    return [f"## {lane.name}", "", *lines] if lines else []


def markdown(lanes: Sequence[Lane]) -> str:
    passed = sum(outcome(lane) == "passed" for lane in lanes)
    lines = [f"# Nightly lanes: {passed} of {len(lanes)} passed", ""]
    lines += ["| lane | outcome | seconds | log |", "|---|---|--:|---|"]
    for lane in lanes:
        seconds = "" if lane.seconds is None else f"{lane.seconds:,.0f}"
        lines.append(f"| {lane.name} | {outcome(lane)} | {seconds} | `{lane.log.name}` |")
    lines.append("")
    for lane in lanes:
        lines += _details(lane)
    return "\n".join(lines)
