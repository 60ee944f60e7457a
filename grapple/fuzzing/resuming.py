"""Decides whether a stored campaign still speaks of this code, and starts it over if not."""

from collections.abc import Callable
from pathlib import Path

from grapple.aiming.corpus import Corpus
from grapple.errors import GrappleError
from grapple.fuzzing.findings import engines_on
from grapple.fuzzing.folder import Folder
from grapple.fuzzing.screening import Loaded
from grapple.fuzzing.summary import Entry, Tally
from grapple.loading.models import load
from grapple.reports.text import counted
from grapple.targets.checking import Runner
from grapple.targets.sources import Source, Sources


def resume(
    folder: Folder, runner: Runner, loaded: Loaded, is_over: bool, say: Callable[[str], None]
) -> tuple[dict[str, str], Sources]:
    """Gives the setup and the sources that the folder is now for."""
    summary, stored = folder.summary, folder.read_code()
    setup = {"grapple's version": loaded.version, **loaded.environment}
    change = "grapple's version has changed" if stored is None else _change(*stored, setup, loaded)
    if not change and is_over and loaded.runs_programs:
        change = "what the command reads may have changed"
    if stored is not None and not change:
        return setup, stored[1] | loaded.sources
    if summary.items or summary.findings:
        mended = sum(_try_again(runner, folder.path / e.folder, e) for e in summary.findings)
        found = counted(len(summary.findings), "finding")
        say(f"{change}: {mended} of {found} mended; testing afresh")
        summary.seconds, summary.tally, summary.done = 0, Tally(), []
        # The graphs are still good seeds, but what was learnt of the pass no longer holds.
        folder.corpus.add(folder.news)
        folder.corpus, folder.news = Corpus(folder.corpus.items), Corpus()
        folder.save_state()
    folder.save_code(setup, loaded.sources)
    return setup, loaded.sources


def _change(was: dict[str, str], sources: Sources, setup: dict[str, str], loaded: Loaded) -> str:
    for key in sorted(was.keys() | setup.keys()):
        if was.get(key) != setup.get(key):
            return f"{key} has changed"
    for name, source in sources.items():
        if (loaded.sources.get(name) or Source.read(source.path)).digest != source.digest:
            return f"{Path(source.path).name} has changed"
    return ""


def _try_again(runner: Runner, folder: Path, entry: Entry) -> bool:
    """Marks a finding as mended or not. One that can't be judged any more stays as it is."""
    is_ours = entry.cause.partition(" in ")[2].startswith("interpreter")
    runner = runner.but(engine=runner.check.target.judge or runner.check.engine)
    runner.renew()
    try:
        item = load(folder / "before.pbtxt")
        verdict = engines_on(runner, item) if is_ours else runner.run(item).verdict
    except GrappleError:
        return entry.category == "mended"
    if verdict.ok:
        entry.category = "mended"
    elif verdict.is_fault:
        entry.category = "interpreter" if is_ours else "fault"
    return entry.category == "mended"
