"""The paper's convex programs, solved exactly and differentiably."""

from torchrda.solvers.solution import CollapseWarning, ConvergenceWarning, Solution
from torchrda.solvers.solve import solve_lasso, solve_ridge, solve_svm

__all__ = ["CollapseWarning", "ConvergenceWarning", "Solution", "solve_lasso", "solve_ridge", "solve_svm"]
