"""The page for what `lockstep explain` found."""
