"""What scripts/bisect does."""
