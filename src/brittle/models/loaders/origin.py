"""What builds the network of a model folder that was trained from someone else's model.

The folder holds no code, and is for sharing. So it names a factory but not its whole path, and it
cannot make us run a file that is neither the user's own nor in their working folder.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path
from pydantic import BaseModel

from brittle.data.decode import digest
from brittle.errors import BrittleError
from brittle.files import write_whole
from brittle.paths import around_path, shareable


class Origin(BaseModel):
    model: str | None = None  # a MODEL string; null for a module that existed only in Python
    mark: str | None = None  # if that is on disk, the name under which its whole path is kept
    content: str = ""  # a digest of the file

    @classmethod
    def of(cls, spec: str | None) -> Origin:
        """From a MODEL string whose path, if it has one, is whole. This machine will know it."""
        if spec is None or not (path := Path(around_path(spec)[1])).is_absolute():
            return cls(model=spec)
        mark = digest(ascii(spec).encode())
        with suppress(OSError):  # with no home to write to, it is found from the working folder
            write_whole(_note(mark), spec.encode(errors="surrogateescape"))
        return cls(model=shareable(spec), mark=mark, content=_content(path))

    def locate(self, folder: Path) -> str:
        """The MODEL string, for the model folder `folder`."""
        if self.model is None:
            raise BrittleError(
                f"{folder} was trained from a module in Python, and holds no code. Give a factory "
                f"for that class as the MODEL: FILE.py:FACTORY --weights {folder}."
            )
        is_published = self.model.startswith(("timm:", "torchvision:", "hf:"))
        if is_published and self.mark is None:
            return self.model
        path = Path(around_path(self.model)[1]).resolve()
        is_inside = path.is_relative_to(Path.cwd()) and not path.is_relative_to(folder.resolve())
        is_at_hand = is_inside and path.exists()
        if is_at_hand and _content(path) == self.content:
            return self.model
        with suppress(OSError):
            spec = _note(self.mark or "").read_text("utf-8", "surrogateescape")
            known = Path(around_path(spec)[1])
            if known.exists() and (known == path or not is_at_hand):  # of two, either may be meant
                return spec
        raise BrittleError(
            f"{folder} holds weights for {self.model}, which is not in the working folder as it "
            f"was. Name it as the MODEL, with --weights {folder}."
        )


def _note(mark: str) -> Path:
    return user_state_path("brittle") / f"origin-{digest(mark.encode())}.txt"


def _content(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
