"""Several runs in order: their verdicts, their trends and what changed around them."""
