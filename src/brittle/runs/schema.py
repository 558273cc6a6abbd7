"""The contents of result.json; docs/formats.md describes them. JSON has no ∞: that is `null`."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from brittle.runs.wording import Wording, norm_wording, patch_wording

FORMAT = 1
PER_IMAGE = "one per image"  # as a run's target

Kind = Literal["evaluate", "attack", "patch"]
Status = Literal["pass", "fail", "undecided", "refused"]


class Point(BaseModel):
    eps: float
    correct: int
    total: int
    hits: int | None = Field(default=None, exclude_if=lambda count: count is None)
    eligible: int | None = Field(default=None, exclude_if=lambda count: count is None)


class Example(BaseModel):
    """A changed image, as the verifier saw it."""

    distance: float
    predicted: int
    confidence: float
    # Of an everyday change, from which the example can be made again.
    parameters: list[float] | None = Field(default=None, exclude_if=lambda given: given is None)


class Outcome(BaseModel):
    """What one attack did to one image."""

    example: Example | None = None  # the closest one that meets the goal
    error: Example | None = None  # in a targeted run, the closest one with any wrong class
    undecided_from: float | None = None  # the budget from which the model answered NaN
    # In a pointwise run, for each budget: the class (null for NaN) and the distance reached.
    classes: list[int | None] | None = None
    sizes: list[float] | None = None
    # The class at each of the run's `by_chance`, under one random change of just that strength.
    by_chance: list[int | None] = Field(default=[], exclude_if=lambda classes: not classes)


class SavedFile(Example):
    # Both relative to the run folder.
    path: str
    original: str


class ImageRecord(BaseModel):
    name: str
    digest: str
    label: int
    predicted: int | None  # null if the model's output on the clean image was not finite
    confidence: float | None
    target: int | None = None
    outcomes: list[Outcome] = []  # one per attack; empty if the image was not attacked
    file: SavedFile | None = None
    # Under a cap: the inputs that the model saw for this image, and for rising numbers of them,
    # the distance of the closest example by then.
    queries: int | None = Field(default=None, exclude_if=lambda count: count is None)
    trail: list[tuple[int, float]] = Field(default=[], exclude_if=lambda trail: not trail)

    @property
    def is_right(self) -> bool:
        return self.predicted == self.label

    @property
    def is_eligible(self) -> bool:
        return self.is_right and self.target != self.label


class AttackInfo(BaseModel):
    label: str
    settings: dict[str, str] = {}
    bounded: bool = True
    weak: bool = False
    custom: bool = False  # a user's own


class Series(BaseModel):
    """One attack's own curve."""

    attack: str
    curve: list[Point]
    sizes: list[float] | None = None  # the median distance reached at each budget
    passes: int | None = None  # with its verdicts, but not the clean pass that all attacks share


class Settings(BaseModel):
    norm: str
    threat: str | None = None  # the class and settings of a user's own, whose name `norm` then is
    change: str | None = None  # an everyday change, whose name `norm` then is
    by_chance: list[float] = []  # its strengths that every attacked image met, beside the search
    through: str | None = None  # the steps between an image and the model
    bounds: tuple[float, float]
    eps: list[float] | None  # null when each image's smallest perturbation was sought
    attacks: list[AttackInfo]
    target: str | None = None
    effort: str = "standard"
    seed: int = 0
    pointwise: bool = False
    source: str | None = None  # the models that examples were crafted on or guided by, if others
    queries: int | None = None  # the cap for each image, if the model was only asked
    mixed_precision: bool = False
    save_images: bool = False
    reject_class: int | None = None  # the class that means "no answer", and is no error

    @property
    def is_by_chance(self) -> bool:
        """Whether accuracy is that at each strength of an everyday change, with no search."""
        return bool(self.change) and self.pointwise

    @property
    def eps_is_budget(self) -> bool:
        """If not, it is a step size, which the change may exceed."""
        return any(attack.bounded for attack in self.attacks)


class ModelInfo(BaseModel):
    name: str
    digest: str
    classes: list[str]
    input_shape: list[int]
    # The MODEL string and options that load it again; null for a module passed in Python.
    recipe: dict[str, Any] | None = None
    output: str | None = None  # which of several outputs holds the scores
    gives_labels: bool = False  # and no scores, so that every confidence is 1


class DataInfo(BaseModel):
    name: str
    digest: str
    labelled: bool
    path: str | None = None
    skipped: list[str] = []
    is_training_part: bool = False  # by the data's own split


class Finding(BaseModel):
    code: str
    message: str
    advice: str
    blocks_gate: bool = True

    def about(self, name: str) -> Finding:
        return self.model_copy(update={"message": f"{name}: {self.message}"})

    def __str__(self) -> str:
        return f"{self.message} {self.advice}"


class Verdict(BaseModel):
    """A gate's answer. It is true only for a pass."""

    status: Status
    message: str
    accepted: list[str] = []  # the doubts that would otherwise have stopped it

    def __bool__(self) -> bool:
        return self.status == "pass"


class Picture(BaseModel):
    """A gallery image at one budget. Its pixels are in gallery.npz."""

    image: int
    eps: float
    predicted: int | None
    confidence: float | None
    success: bool
    distance: float


class Summary(BaseModel):
    median_distance: float | None  # over images that were attacked; null if most held
    area: float | None  # under the curve; null if it never reaches zero


class Audit(BaseModel):
    """The second opinion on images that `auto` had left standing."""

    checked: int
    fell: int
    # If any fell: what broke them, how many survivors then met that, and how many of those fell.
    means: list[str] = []
    survivors: int = 0
    fell_in_all: int = 0
    most_at_one_budget: int = 0  # how far that lowered the curve, in images


class Provenance(BaseModel):
    command: str = ""
    subject: list[str] = []  # MODEL, DATA and their flags, if they can be typed
    keywords: list[str] = []  # those flags in Python, where they cannot
    finished: str
    versions: dict[str, str]
    device: str
    workers: int = 1
    seconds: float = 0.0
    model_seconds: float = 0.0
    forwards: int = 0
    backwards: int = 0


class Stopped(BaseModel):
    """The whole job, of which a run that met its time limit holds a fair sample."""

    total: int
    digest: str  # of all its images
    resumes: bool  # whether its work was kept
    queries: int = 0  # under a cap, those that went to images that are not done


class Run(BaseModel):
    format: int = FORMAT
    kind: Kind = "evaluate"
    curve: list[Point]
    summary: Summary | None = None
    findings: list[Finding] = []
    notes: list[str] = []
    gates: list[Verdict] = []
    accepted: list[str] = []  # the findings that may not stop a gate
    settings: Settings
    words: Wording | None = None
    model: ModelInfo
    data: DataInfo
    provenance: Provenance
    series: list[Series]
    audit: Audit | None = None  # null where none was sought
    control: Series | None = None
    repeats: int = 1  # records per image: a patch is placed on each several times
    stopped: Stopped | None = None
    gallery: list[Picture] = []
    images: list[ImageRecord]

    @property
    def reject_name(self) -> str | None:
        index = self.settings.reject_class
        return None if index is None else self.model.classes[index]

    def class_name(self, index: int | None) -> str:
        return "no answer" if index is None else self.model.classes[index]

    @property
    def wording(self) -> Wording:
        """Release 0.1.0 stored none, and had only these."""
        if self.words:
            return self.words
        if self.kind == "patch":
            return patch_wording(self.settings.attacks[0].settings["shape"])
        shape = None if self.kind == "attack" else self.model.input_shape
        return norm_wording(self.settings.norm, self.settings.bounds, shape)
