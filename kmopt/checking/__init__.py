"""Judging answers that kmopt did not compute."""
