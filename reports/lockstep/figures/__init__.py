"""The report's matplotlib figures: one module for each kind, and `gallery` to choose them."""
