"""Judges the pairs in `../shared/verdict-cases`, each of which lists its right verdicts.

python -m benchmarks.verdict_cases [--seed N] [--engine tensorflow] [NAME ...]
"""

import argparse
import json
import sys
from pathlib import Path

import grapple
from benchmarks.verdict_rates import met
from grapple.loading.models import load_rewritten
from grapple.verifier.verdict import Verdict

CASES = Path(__file__).resolve().parents[2] / "shared" / "verdict-cases"


def names() -> list[str]:
    return sorted(path.parent.name for path in CASES.glob("*/case.json"))


def judged(name: str, engine: str = "reference", seed: int = 0) -> tuple[Verdict, list[str]]:
    """The verdict, and those that would be right."""
    before = grapple.load(CASES / name / "before.pbtxt")
    after = load_rewritten(CASES / name / "after.pbtxt", before)
    right = json.loads((CASES / name / "case.json").read_text())["verdicts"]
    return grapple.verify(before, after, engine, seed=seed), right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=names())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", default="reference")
    given = parser.parse_args()
    hits: dict[bool, list[bool]] = {True: [], False: []}
    for name in given.names:
        verdict, right = judged(name, given.engine, given.seed)
        hits["identical" in right].append(verdict.kind in right)
        if verdict.kind not in right:
            print(f"{name} should be {' or '.join(right)}, and is {verdict}")
    legal, wrong = hits[True], hits[False]
    goals = {
        f"every legal pair ({sum(legal)} of {len(legal)})": all(legal),
        f"all but two wrong pairs ({sum(wrong)} of {len(wrong)})": wrong.count(False) <= 2,
    }
    return 0 if met(goals) else 1


if __name__ == "__main__":
    sys.exit(main())
