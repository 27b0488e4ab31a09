"""Times Lockstep against llama.cpp."""
