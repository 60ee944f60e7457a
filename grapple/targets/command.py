"""A tool in any language as a pass."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from grapple.errors import GrappleError, PassError
from grapple.files.writing import serialize
from grapple.loading.models import load_unchecked
from grapple.model.item import GrapplerItem
from grapple.protos import GraphDef
from grapple.targets.crashes import ending


class Command:
    """It reads an item from `{in}`, and writes an item or a GraphDef to `{out}`, in binary or
    text. It runs in `root`, and no shell is involved."""

    def __init__(self, line: str, root: Path) -> None:
        self.name = f"exec:{line}"
        self._root = root if root.is_dir() else Path.cwd()  # A cluster may have no such folder.
        try:
            self.words = shlex.split(line)
        except ValueError as error:
            raise GrappleError(f"can't read the command {line!r}: {error}") from None
        if "{in}" not in line or "{out}" not in line:
            raise GrappleError(f"the command {line!r} must hold {{in}} and {{out}}")

    def programs(self) -> list[Path]:
        """The program, and each file among its arguments."""
        first, *rest = self.words
        program = shutil.which(self._root / first if "/" in first else first)
        if not program:
            raise GrappleError(f"the command {first!r} was not found")
        return [Path(program), *filter(os.path.isfile, (self._root / word for word in rest))]

    def __call__(self, item: GrapplerItem) -> GraphDef:
        with tempfile.TemporaryDirectory(prefix="grapple-") as folder:
            paths = {"{in}": Path(folder, "in.pb"), "{out}": Path(folder, "out.pb")}
            paths["{in}"].write_bytes(serialize(item))
            words = [
                re.sub(r"\{in\}|\{out\}", lambda m: str(paths[m[0]]), word) for word in self.words
            ]
            done = subprocess.run(
                words,
                cwd=self._root,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                check=False,
            )
            if done.returncode:
                output = done.stderr.decode(errors="replace")
                # A tool that exits by itself has said why.
                said = output.strip().splitlines()[-1:] if done.returncode > 0 else []
                how = f"the command {ending(done.returncode, output)}"
                raise PassError(": ".join([how, *said])[:400])
            try:
                return load_unchecked(paths["{out}"]).graph
            except GrappleError as error:
                cause = str(error).removeprefix(f"{paths['{out}']}: ")
                raise PassError(f"the command's output is no graph: {cause}") from None
