"""The native solver beside other solvers, as ratios of CPU time within one run, on one thread.

    python benchmarks/solvers.py [clarabel] [layers] [scale] [head] [others]

The native time is that of the whole call. The others are timed without building or compiling the problem.
"""

import contextlib
import resource
import statistics
import sys
import time
import warnings

import cvxpy as cp
import torch
from cvxpylayers.torch import CvxpyLayer

from torchrda.functional import region_mass
from torchrda.losses.qp_head import QPHead
from torchrda.regions import KMeansRegions
from torchrda.solvers import CollapseWarning, solve_svm
from torchrda.solvers.layers import formulate
from torchrda.solvers.programs import BinarySVM

LAM, C = 0.1, 100.0


def instance(rows, distance, num_regions=64, width=256, seed=0):
    """Two unit Gaussians `distance` apart, a shifted target, and k-means regions."""
    torch.manual_seed(seed)
    labels = 2 * torch.randint(2, (rows,)) - 1
    features = torch.randn(rows, width, dtype=torch.float64)
    features[:, 0] += distance / 2 * labels
    target = features[:4000] + 0.1 * torch.randn(width)
    regions = KMeansRegions(num_regions).fit(features[:4000], labels[:4000], target)
    return features, labels, regions(features), region_mass(regions(target), num_regions, dtype=torch.float64)


def timed(function, repeats=1):
    """The median CPU time, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return statistics.median(times), result


def race(theirs, ours, rounds):
    """Time both in turns, so that a busy machine slows both alike. Return each one's time and result."""
    results = [(timed(theirs), timed(ours, 5)) for _ in range(rounds)]
    return [(statistics.median(time for time, _ in side), side[-1][1]) for side in zip(*results, strict=True)]


def program_of(data, cell="max"):
    features, labels, regions, mass = data
    program = BinarySVM(labels.double(), (labels > 0).long(), regions, mass, lam=LAM, C=C, cell=cell)
    return program, torch.nn.functional.pad(features, (0, 1), value=1)


def error(program, design, theta, solution):
    """How much larger the objective at `theta` is than the native one, relatively."""
    theta = torch.as_tensor(theta).detach()
    objective = program.risk(design.detach() @ theta.T) + program.penalty(theta[:, :-1])
    return float(objective / solution.objective.detach() - 1)


def compare(name, data, cell, solver, rounds=1, **options):
    program, design = program_of(data, cell)
    problem, theta = formulate(program, design.numpy())
    compiled, chain, inverse = problem.get_problem_data(solver, solver_opts=dict(options))
    (theirs, raw), (ours, solution) = race(
        lambda: chain.solve_via_data(problem, compiled, solver_opts=dict(options)),
        lambda: solve_svm(*data, LAM, C=C, cell=cell),
        rounds,
    )
    with contextlib.suppress(cp.SolverError):
        problem.unpack_results(raw, chain, inverse)
    accuracy = "no answer" if theta.value is None else f"{error(program, design, theta.value, solution):+.0e}"
    print(
        f"{name}: native {ours:.3f} s, {solver} {theirs:.2f} s ({problem.status}, objective {accuracy}): "
        f"{theirs / ours:.0f} times" + ", collapsed" * solution.collapsed
    )


def clarabel():
    for distance, cell in [(6, "max"), (4, "max"), (2, "max"), (4, "mean")]:
        name = f"2,000 × 256, distance {distance}, cell {cell}"
        compare(name, instance(2000, distance), cell, "CLARABEL", rounds=3, max_threads=1)


def others():
    """Each of these open solvers that is installed."""
    options = {
        "CLARABEL": {"max_threads": 1},
        "SCS": {"eps_abs": 1e-7, "eps_rel": 1e-7, "time_limit_secs": 10},
        "OSQP": {"eps_abs": 1e-7, "eps_rel": 1e-7, "max_iter": 10**6, "time_limit": 10},
        "HIGHS": {"time_limit": 10, "threads": 1},
        "PIQP": {"backend": "dense"},
        "QOCO": {},
        "ECOS": {},
    }
    data = instance(2000, 4)
    for solver in options:
        if solver in cp.installed_solvers():
            compare("2,000 × 256", data, "max", solver, **options[solver])


def layers():
    for num_regions in (16, 64):
        data = instance(256, 4, num_regions)
        program, design = program_of(data)
        parameter = cp.Parameter(design.shape)
        problem, theta = formulate(program, parameter)
        layer = CvxpyLayer(problem, [parameter], [theta], solver_args={"solve_method": "Clarabel"})

        def with_layer(layer=layer, design=design):
            (theta,) = layer(design.requires_grad_())
            return theta, torch.autograd.grad(theta.sum(), design)[0][:, :-1]

        def with_native(data=data):
            solution = solve_svm(data[0].requires_grad_(), *data[1:], LAM, C=C)
            return solution, torch.autograd.grad(solution.weight.sum() + solution.bias, data[0])[0]

        (theirs, (theta, their_gradient)), (ours, (solution, gradient)) = race(with_layer, with_native, 7)
        print(
            f"256 × 256, {num_regions} regions, forward and backward: native {ours:.3f} s, cvxpylayers "
            f"{theirs:.2f} s (objective {error(program, design, theta, solution):+.0e}, gradient "
            f"{(their_gradient - gradient).norm() / gradient.norm():.0e}): {theirs / ours:.0f} times"
        )


def scale():
    for distance, cell in [(8, "max"), (4, "mean")]:
        times = []
        for rows in (20_000, 200_000):
            data = instance(rows, distance)
            seconds, solution = timed(lambda data=data, cell=cell: solve_svm(*data, LAM, C=C, cell=cell), 3)
            times.append(seconds)
            print(f"{rows:,} × 256, distance {distance}, cell {cell}: {seconds:.2f} s, {solution.status}")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**30 if sys.platform == "darwin" else 2**20
        )
        print(f"  {times[1] / times[0]:.1f} times as long; the process peaked at {peak:.1f} GB")


def head():
    for rows, width, classes in [
        (64, 32, 10),
        (128, 64, 10),
        (7000, 64, 10),
        (2100, 32, 31),
    ]:
        torch.manual_seed(0)
        labels, batch = torch.arange(rows) % classes, rows <= 128
        features = torch.randn(classes, width)[labels] + torch.randn(rows, width)
        features = torch.nn.functional.normalize(features).requires_grad_(batch)
        data = features, labels, labels, torch.full((classes,), 1 / classes)
        module = QPHead(width, classes).train(batch)

        def step(module=module, data=data):
            weight, _ = module.solve(*data)
            if module.training:
                weight.square().sum().backward()

        seconds, _ = timed(step, 9 if batch else 1)
        kind = "forward and backward" if batch else "final solve"
        print(f"QPHead, {rows:,} × {width}, {classes} classes, {kind}: {seconds:.3f} s")


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", CollapseWarning)
    parts = {part.__name__: part for part in (scale, clarabel, layers, head, others)}
    for name in sys.argv[1:] or parts:
        parts[name]()
