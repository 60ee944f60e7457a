"""Finds the largest eigenvalue of [[3, 2], [-1, 0]] from many threads of many Sessions at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Lock
from typing import Annotated, Literal

import numpy as np
import typer

import grapple
from grapple.engines.tensorflow_session import TensorFlowGraph, TensorFlowSession
from grapple.yielders import PowerIterationYielder

Count = Annotated[int, typer.Option(min=1)]


def at_once(work: Callable[[int], None], count: int) -> None:
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(work, range(count)))  # Taking the results raises a thread's error here.


def main(
    num_concurrent_sessions: Count = 10,
    num_concurrent_steps: Count = 10,
    num_iterations: Count = 100,
    use_gpu: Annotated[bool, typer.Option("--use-gpu", help="Place on /gpu:0.")] = False,
    engine: Literal["reference", "tensorflow"] = "reference",
) -> None:
    """Prints each round of power iteration. Lambda tends to 2."""
    graph = next(iter(PowerIterationYielder(use_gpu))).graph
    printing = Lock()

    def open_session() -> grapple.Session | TensorFlowSession:
        if engine == "tensorflow":
            return TensorFlowSession(TensorFlowGraph(graph, soft_placement=False))
        return grapple.Session(graph)

    def run_session(number: int) -> None:
        def run_step(step: int) -> None:
            x = np.random.default_rng([number, step]).random((2, 1), np.float32)
            for _ in range(num_iterations):
                y, y_normalized = session.run(["y", "y_normalized"], {"x": x})
                with printing:
                    print(
                        f"{number:06}/{step:06} lambda = {y[0, 0] / x[0, 0]:8.6f}",
                        f"x = [{x[0, 0]:8.6f} {x[1, 0]:8.6f}] y = [{y[0, 0]:8.6f} {y[1, 0]:8.6f}]",
                    )
                x = y_normalized

        with closing(open_session()) as session:
            at_once(run_step, num_concurrent_steps)

    try:
        at_once(run_session, num_concurrent_sessions)
    except grapple.GrappleError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None


if __name__ == "__main__":
    typer.run(main)
