"""Compiling a criterion once for many sets of samples, such as the pairs of classes of one fit.

1. `outline.py` separates a statement's structure from its number of samples and its constants.
2. `template.py` compiles that structure on a fixed number of slots, with parameters for the constants.
3. `subset.py` gives each later statement the rows of the slots that its samples take.

Each statement is still judged by its own expressions, so a template can cost a certificate but never forge one.

Source: Agrawal et al., "Differentiable convex optimization layers", NeurIPS 2019, for compiling once
with parameters.
"""
