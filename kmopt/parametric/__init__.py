"""Solving one problem at many values of a parameter."""
