"""Pictures on matplotlib axes. Each takes `ax`, by default a new figure's, and returns it."""

from kmopt.plots.paths import coefficient_path, tradeoff, validation_curve

__all__ = ["coefficient_path", "tradeoff", "validation_curve"]
