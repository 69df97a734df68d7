"""Run workloads side by side with their peers: python -m problems.benchmarks [NAME ...]"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from problems.benchmarks import growth
from problems.benchmarks.timing import measure
from problems.benchmarks.workloads import WORKLOADS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(WORKLOADS)}, growth")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--figure", default="checkerboard.png", help="where `growth` draws")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*WORKLOADS, "growth"}:
        parser.error(f"there is no workload {unknown.pop()}")
    print(
        "| Workload | Seconds | Gap | Peak GB | Peer | Its seconds | Its gap | Ratio | Target |\n"
        + "|---" * 9
        + "|"
    )
    for name in arguments.names or [*WORKLOADS, "growth"]:
        if name == "growth":
            growth.draw(arguments.figure, arguments.seed)
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(measure, name, arguments.seed).result(), flush=True)


if __name__ == "__main__":
    main()
