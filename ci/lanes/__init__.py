"""The lanes of ci/nightly."""
