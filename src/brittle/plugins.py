"""Users' own models, attacks and threats, named as FILE.py:NAME."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from brittle.errors import BrittleError, gist, unknown


def is_in_file(spec: str) -> bool:
    return spec.rpartition(":")[0].endswith(".py")


def is_own(part: object) -> bool:
    """Whether it is the user's, and not one of brittle's."""
    return not type(part).__module__.startswith("brittle.")


def build(
    spec: str,
    kind: type | tuple[type, ...],
    description: str,
    also: Callable[[object], bool] = lambda _: False,
) -> Any:
    """The `kind` of object that NAME is, or that it gives when called with no arguments."""

    def fits(thing: object) -> bool:
        return isinstance(thing, kind) or also(thing)

    file, _, name = spec.rpartition(":")
    path = Path(file).resolve()
    if not path.is_file():
        raise BrittleError(f"There is no file {file}. Check the path in {spec}.")
    # A name of its own, so that two files called model.py do not displace each other.
    module_name = f"factory_{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    found = importlib.util.spec_from_file_location(module_name, path)
    assert found and found.loader
    module = sys.modules[module_name] = importlib.util.module_from_spec(found)
    sys.path.insert(0, str(path.parent))  # it may import its neighbours
    try:
        found.loader.exec_module(module)
        if not hasattr(module, name):
            offered = (k for k, v in vars(module).items() if callable(v) and k[0] != "_")
            raise unknown(f"name in {file}:", name, offered)
        named = getattr(module, name)
        built = named if fits(named) else named()
    except BrittleError:
        raise
    except (Exception, SystemExit) as error:  # a script's exit must not become ours
        raise BrittleError(
            f"{spec} failed ({gist(error)}). It has to build {description} with no arguments."
        ) from error
    finally:
        sys.path.remove(str(path.parent))
    if not fits(built):
        raise BrittleError(f"{spec} gave a {type(built).__name__}. Make it give {description}.")
    return built
