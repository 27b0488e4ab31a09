"""Every test here has the fixtures of harness/tests/support."""

from fixtures import *  # noqa: F403
