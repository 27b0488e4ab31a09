"""What keeps prompts, paths and names out of the pages and figures that are passed around."""
