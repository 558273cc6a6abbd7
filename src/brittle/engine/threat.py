"""The run's threat. One of the user's own is held to its contract before anything relies on it."""

import torch
from torch import Tensor

from brittle import plugins
from brittle.config import Config
from brittle.errors import BrittleError, listing
from brittle.randomness import image_keys
from brittle.threats import Threat, Wording, make_ball
from brittle.threats.changes import make_change


def open_threat(config: Config) -> Threat:
    threat = config.threat
    if config.change is not None:
        if threat is not None or config.norm.lower() != Config.norm:
            raise BrittleError("A change takes the place of a norm or a threat. Give only one.")
        if config.source or config.source_weights:
            raise BrittleError("An everyday change is not crafted on a model. Leave --source out.")
        return make_change(config.change)
    if threat is None:
        ball = make_ball(config.norm)
        if config.through and ball.order == 0:
            raise BrittleError("--through works in linf, l2 and l1, and with a --change.")
        return ball.in_eight_bits() if config.through else ball
    if isinstance(threat, str) and plugins.is_in_file(threat):
        threat = plugins.build(threat, Threat, "a brittle.threats.Threat")
    if not isinstance(threat, Threat):
        raise BrittleError(f"{threat!r} is not a threat. Give a Threat object or FILE.py:CLASS.")
    if config.norm.lower() not in (Config.norm, threat.name):
        raise BrittleError("A threat takes the place of a norm. Give only one of the two.")
    own = {*vars(threat), *vars(type(threat))}
    if plugins.is_own(threat) and (taken := own & {"low", "high", "shape"}):
        raise BrittleError(
            f"{threat.name} has its own {listing(taken)}, which the run sets. Rename it."
        )
    return threat


def try_threat(threat: Threat, sample: Tensor, eps: float) -> None:
    """On a few flat images, at the run's largest budget."""

    def require(holds: object, duty: str) -> None:
        if not holds:
            raise BrittleError(f"{type(threat).__name__}.{duty}. See docs/extending.md.")

    def fits(value: object, shape: tuple[int, ...]) -> bool:
        return isinstance(value, Tensor) and (value.shape, value.dtype) == (shape, sample.dtype)

    origin, rows = sample.clone(), len(sample)
    still = threat.unchanged(origin)
    require(fits(still, (rows, still.shape[-1])), "unchanged has to give floats [rows, parameters]")
    drawn = threat.random(origin, origin.new_full((rows,), eps), image_keys(origin, 0))
    require(fits(drawn, still.shape), "random has to give a tensor like that of unchanged")
    same, changed = threat.render(origin, still), threat.render(origin, drawn)
    require(torch.equal(origin, sample), "render may not write into origin: clone it first")
    require(fits(changed, origin.shape), "render has to give a flat tensor like origin")
    require(threat.in_range(changed).all(), "render has to stay in the pixel range: use self.clip")
    require(same.allclose(origin, atol=threat.span / 255), "unchanged has to render as origin")
    require(eps == 0 or not torch.equal(changed, same), f"random changes no image at ε = {eps:g}")
    sizes = threat.measure(origin, drawn)
    require(fits(sizes, (rows,)) and sizes.min() >= 0, "measure has to give [rows], each 0 or more")
    require(isinstance(threat.wording(), Wording), "wording has to give a Wording")
