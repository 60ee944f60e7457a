"""What a campaign has done and found: as text, as stored JSON and as JUnit."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from grapple.errors import FileError
from grapple.files.reading import PathLike
from grapple.fuzzing.finding_folder import FORMAT_VERSION
from grapple.fuzzing.reach import Reach
from grapple.reducer.causes import Cause
from grapple.reports.text import counted, printable
from grapple.verifier.verdict import UNJUDGED

STATE = "campaign.json"
_MARK = "grapple campaign"
_MAX_REASONS = 40


@dataclass
class Entry:
    """One finding, as the summaries list it. `count` is how many items showed its cause."""

    folder: str
    kind: str
    cause: str
    blamed_pass: str
    nodes: int
    count: int
    message: str
    category: str  # a Finding's, or else "known" or "mended"
    impact: str = ""

    def __post_init__(self) -> None:
        self.cause = str(Cause.parse(self.cause)._replace(kind=self.kind))

    @classmethod
    def of_folder(cls, folder: Path, count: int = 1) -> "Entry":
        report = json.loads((folder / "report.json").read_text("utf-8-sig"))
        kind, cause, blamed = report["kind"], report["cause"], (report["blame"] or {}).get("pass")
        rest = report["message"], report["category"], report.get("impact") or ""
        return cls(folder.name, kind, cause, blamed or "", report["nodes"], count, *rest)


@dataclass
class Tally:
    """Of some items. Those that the generator failed to make count as `skipped`."""

    verdicts: Counter[str] = field(default_factory=Counter)
    rewritten: int = 0
    untouched: int = 0  # These are among the `identical` ones.
    reasons: Counter[str] = field(default_factory=Counter)  # for those that weren't judged

    @property
    def items(self) -> int:
        return self.verdicts.total()

    @property
    def judged(self) -> int:
        return self.items - self.untouched - self.unjudged - self.verdicts["skipped"]

    @property
    def unjudged(self) -> int:
        return sum(self.verdicts[kind] for kind in UNJUDGED)

    def add(self, other: "Tally") -> None:
        self.verdicts += other.verdicts
        self.rewritten += other.rewritten
        self.untouched += other.untouched
        for reason, count in other.reasons.items():
            has_room = reason in self.reasons or len(self.reasons) < _MAX_REASONS
            self.reasons[reason if has_room else "other reasons"] += count


def reason(message: str) -> str:
    """A message without what varies from item to item. The names of ops stay."""
    text = re.sub(r"\b(node|output|variable|queue|function|fetch|feed) '[^']*'", r"a \1", message)
    return re.sub(r"\[[^]]*\]|(?<![\w'])\d[\d,.]*\b", "...", text)[:300]


@dataclass
class Summary:
    settings: dict[str, Any]
    seconds: float = 0
    tally: Tally = field(default_factory=Tally)
    findings: list[Entry] = field(default_factory=list)
    done: list[list[int]] = field(default_factory=list)  # item indices, as the arguments of ranges
    reach: Reach = field(default_factory=Reach)

    @property
    def items(self) -> int:
        return self.tally.items

    @property
    def new_findings(self) -> list[Entry]:
        return [entry for entry in self.findings if entry.category in ("fault", "flaky")]

    @property
    def doubt(self) -> str:
        """Why the lack of a finding would prove nothing, if that is so."""
        tally, unjudged = self.tally, self.tally.unjudged
        commonest = "".join(f": {text}" for text, _ in tally.reasons.most_common(1))
        if unjudged > tally.judged:
            return f"{unjudged} of {unjudged + tally.judged} rewrites couldn't be judged{commonest}"
        if tally.rewritten:
            return ""
        if tally.verdicts["skipped"] > tally.untouched:
            return f"the generator made few items{commonest}"
        return f"the pass rewrote none of {counted(self.items, 'item')}, so nothing was tested"

    def to_json(self) -> dict[str, Any]:
        tally = self.tally
        return {
            "format": _MARK,
            "version": FORMAT_VERSION,
            "settings": self.settings,
            "items": self.items,
            "seconds": round(self.seconds, 2),
            "rewritten": tally.rewritten,
            "untouched": tally.untouched,
            "judged": tally.judged,
            "verdicts": dict(sorted(tally.verdicts.items())),
            "reasons": dict(tally.reasons.most_common()),
            "reach": asdict(self.reach),
            "doubt": self.doubt or None,
            "findings": [asdict(entry) for entry in self.findings],
            "done": self.done,
        }

    def __str__(self) -> str:
        tally = self.tally
        kinds = tally.verdicts + Counter(untouched=tally.untouched)
        kinds -= Counter(identical=tally.untouched)
        verdicts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        return (
            f"{self.items} items in {self.seconds:.0f} s "
            f"({self.items / max(self.seconds, 0.01):.0f}/s), "
            f"{tally.rewritten / max(self.items, 1):.0%} rewritten; {verdicts or 'no verdicts'}; "
            f"{counted(len(self.new_findings), 'finding')}"
        )


def read_summary(folder: PathLike) -> Summary:
    """The state of a stored campaign."""
    path = Path(folder) / STATE
    try:
        data = json.loads(path.read_text("utf-8-sig"))
        if data["format"] != _MARK:
            raise ValueError("it is not grapple's")
        if data["version"] == 1:
            untouched = min(data["items"] - data["rewritten"], data["verdicts"].get("identical", 0))
            data |= {"untouched": untouched, "reasons": {}}
        elif data["version"] != FORMAT_VERSION:
            raise ValueError(f"its format version is {data['version']}; upgrade grapple")
        verdicts, reasons = Counter(data["verdicts"]), Counter(data["reasons"])
        tally = Tally(verdicts, data["rewritten"], data["untouched"], reasons)
        findings = [Entry(**entry) for entry in data["findings"]]
        reach = Reach(**data.get("reach", {}))
        return Summary(data["settings"], data["seconds"], tally, findings, data["done"], reach)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise FileError(f"can't read the campaign {path}: {error}") from None


def read_known(paths: Iterable[PathLike]) -> list[Cause]:
    """From campaign folders, finding folders, or text files with a cause per line."""
    causes = []
    for path in map(Path, paths):
        try:
            if (path / STATE).exists() or path.name == STATE:
                entries = read_summary(path if path.is_dir() else path.parent).findings
                causes += [entry.cause for entry in entries if entry.category != "mended"]
            elif path.is_dir():
                causes.append(Entry.of_folder(path).cause)
            else:
                causes += re.sub(r"(?m)(^|\s)#.*", "", path.read_text("utf-8-sig")).splitlines()
        except (OSError, ValueError, KeyError) as error:
            raise FileError(f"can't read known findings from {path}: {error}") from None
    return [Cause.parse(text.strip()) for text in causes if text.strip()]


def junit(summary: Summary) -> bytes:
    """A case for the campaign itself, and one for each finding. Only a new finding fails."""
    suite = ElementTree.Element("testsuite")
    ElementTree.SubElement(suite, "properties")

    def case(group: str, name: str, outcome: str, kind: str, message: str, text: str) -> None:
        element = ElementTree.SubElement(
            suite, "testcase", classname=group, name=printable(name), time="0"
        )
        if outcome:
            typed = {} if outcome == "skipped" else {"type": kind}
            ElementTree.SubElement(
                element, outcome, typed, message=printable(message)
            ).text = printable(text)

    doubt = "" if summary.new_findings else summary.doubt
    outcome = "failure" if doubt else ""
    case("campaign", "the pass was tested", outcome, "inconclusive", doubt, str(summary))
    for entry in summary.findings:
        outcome = {"fault": "failure", "flaky": "failure", "mended": ""}.get(
            entry.category, "skipped"
        )
        message = f"{entry.kind}: {entry.message}"
        case(entry.category, entry.folder, outcome, entry.kind, message, entry.cause)
    for stream in "system-out", "system-err":
        ElementTree.SubElement(suite, stream)
    suite.attrib = {
        "name": printable(f"grapple fuzz {summary.settings['target']}"),
        "package": "grapple",
        "id": "0",
        "timestamp": datetime.now().isoformat(timespec="seconds"),
        "hostname": "localhost",  # The folder may be committed.
        "tests": str(len(suite.findall("testcase"))),
        "failures": str(len(suite.findall("*/failure"))),
        "errors": "0",
        "skipped": str(len(suite.findall("*/skipped"))),
        "time": f"{summary.seconds:.2f}",
    }
    root = ElementTree.Element("testsuites")
    root.append(suite)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
