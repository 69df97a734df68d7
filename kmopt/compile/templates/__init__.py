"""Compiling a criterion once for many sets of samples, such as the pairs of classes of one fit.

A label decides on which side a hinge lies, so it cannot be left to a parameter. A *template* therefore states the
criterion with two entries for each sample, one for each label. These entries are its *slots*. Samples with the
labels (+, −, +) take the slots 1, 2 and 5 of six, and the other slots' rows are dropped. That leaves the form that
the statement would have by itself, so its solution does not depend on the other statements.

1. `outline.py` separates a statement's structure from its number of samples and its constants.
2. `template.py` compiles that structure on the slots, with parameters for the constants.
3. `subset.py` gives each later statement the rows of the slots that its samples take.

The checker reads the statement's own expressions, so a template cannot give a wrong verdict. If a solve through it
is not certified, `solvers/series.py` compares the two forms, and solves again if they differ.

Source: Agrawal et al., "Differentiable convex optimization layers", NeurIPS 2019, for compiling once with
parameters.
"""
