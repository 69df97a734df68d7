"""Judging a complete point and its multipliers. Nothing here solves, and nothing trusts a solver."""
