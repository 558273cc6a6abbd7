"""What the entry points have in common."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from brittle.data.samples import Samples
from brittle.files import require_free, sole_writer
from brittle.models.loading import ModelOptions, ModelSpec, load_model, with_own_pipeline
from brittle.models.model import Model
from brittle.workers import Workers


def model_for(model: ModelSpec, samples: Samples, options: ModelOptions) -> Model:
    """Tensors go to a module as they are. Pictures go through its own pipeline, if it has one."""
    if samples.reader.holds_pictures:
        model = with_own_pipeline(model, options)
    return load_model(model, **options)


@contextmanager
def writing_to(folder: Path, workers: Workers, *own: str) -> Iterator[None]:
    """The leader holds the folder for all workers."""
    with ExitStack() as stack:

        def take() -> None:
            require_free(folder, *own)
            stack.enter_context(sole_writer(folder))

        workers.from_leader(take)
        yield
