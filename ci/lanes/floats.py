"""The lane that is thorough about engine/math."""

import re

from lanes.lane import Lane

WALK = re.compile(r"^(.+), over (\d+) floats: (.+)$", re.MULTILINE)


def every_float(lane: Lane) -> None:
    """Every float through each math function"""
    test = lane.build("base_test") / "tests" / "base_test"
    lane.check("the math tests", test, env={"LOCKSTEP_EVERY_FLOAT": "1"})
    check_walks(lane)


def check_walks(lane: Lane) -> None:
    """The tests pass on a sample too, so their word on how many floats they took is checked."""
    walks = WALK.findall(lane.output())
    if not walks:
        lane.fail("no test went over the floats")
    for name, floats, worst in walks:
        if int(floats) == 2**32:
            lane.note(f"{name}: {worst}")
        else:
            lane.fail(f"{name}: only {int(floats):,} floats were taken")
