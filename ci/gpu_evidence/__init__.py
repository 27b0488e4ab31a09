"""What `ci/gpu` runs: the evidence that needs a GPU, and the record of it."""
