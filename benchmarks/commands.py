"""Times every command and public function: `python -m benchmarks.commands [MODEL ...]`.

The small input is a random item of 30 ops, and the large ones are one of 3,000 and each model.
Times are by the clock, and the best of two. Commands include their start-up.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import grapple
from benchmarks.measuring import clock_time, duration, hardware, once
from grapple.testing import assert_preserves
from grapple.yielders import RandomGraphYielder

COMMANDS = (
    "run before.pb",
    "optimize before.pb -o after.pb",
    "verify before.pb after.pb",
    "show before.pb",
    "show before.pb after.pb -o page.html",
    "bench before.pb --steps 1",
    "reduce before.pb --target default -o finding",
)
WITHOUT_INPUT = (
    "--help",
    "blocks",
    "yield --stages 3 --width 4",
    "yield --yielder random",
    "fuzz --target default --count 20 -o campaign",
)


def _command(folder: Path, words: str) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as out:
        words = words.replace(" campaign", f" {out}/c").replace(" finding", f" {out}/f")
        arguments = [sys.executable, "-m", "grapple", *words.split()]
        done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    if done.returncode in (1, 2) and not words.startswith("reduce"):
        raise RuntimeError(done.stderr)


def _functions(folder: Path) -> dict[str, Callable[[], object]]:
    before = grapple.load(folder / "before.pb")
    after = grapple.optimize(before)
    return {
        "load": partial(grapple.load, folder / "before.pb"),
        "save": partial(grapple.save, before, folder / "copy.pb"),
        "save as text": partial(grapple.save, before, folder / "copy.pbtxt"),
        "load from text": partial(grapple.load, folder / "copy.pbtxt"),
        "validate": partial(grapple.validate, before),
        "Session": lambda: grapple.Session(before.graph),
        "evaluate": partial(grapple.evaluate, before),
        "optimize": partial(grapple.optimize, before),
        "verify": partial(grapple.verify, before, after),
        "check": partial(grapple.check, "default", before),
        "assert_preserves": partial(assert_preserves, "default", before),
    }


def _row(label: str, works: list[Callable[[], object]]) -> None:
    times = (min(clock_time(once(work)).seconds for _ in range(2)) for work in works)
    print(f"{label:48}", *(f"{duration(seconds):>12}" for seconds in times), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.commands", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    items = {f"{size} ops": RandomGraphYielder(given.seed, size)[0] for size in (30, 3000)}
    items |= {path.stem: grapple.load(path) for path in given.models}
    print(hardware(), f"\n{'':48}", *(f"{name:>12}" for name in items))
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(items))]
        for folder, item in zip(folders, items.values()):
            folder.mkdir()
            grapple.save(item, folder / "before.pb")
        for words in WITHOUT_INPUT:
            _row(words, [partial(_command, folders[0], words)])
        for words in COMMANDS:
            _row(words, [partial(_command, folder, words) for folder in folders])
        functions = list(map(_functions, folders))
        for name in functions[0]:
            _row(f"grapple.{name}", [each[name] for each in functions])


if __name__ == "__main__":
    main()
