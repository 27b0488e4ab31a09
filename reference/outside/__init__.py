"""Goldens from `transformers`: logits of tiny random models, which a seed rebuilds anywhere."""
