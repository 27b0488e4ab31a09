"""The Python side of Lockstep: reports drawn from result files, and model downloads."""
