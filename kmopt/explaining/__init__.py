"""A problem's primal, dual and optimality conditions, written as on paper."""
