"""The attacks, one file per family. Each is a frozen dataclass of its settings."""

from collections.abc import Sequence
from dataclasses import replace

from brittle import plugins
from brittle.attacks.apgd import APGD
from brittle.attacks.asking import LabelsOnly
from brittle.attacks.auto import Auto
from brittle.attacks.base import Attack, Automatic, MinimalAttack
from brittle.attacks.carlini_wagner import CarliniWagner
from brittle.attacks.deepfool import DeepFool
from brittle.attacks.everyday import PoseSearch, Scan
from brittle.attacks.fmn import FMN
from brittle.attacks.gradient import BIM, FGSM, MIFGSM, PGD, NormalizedGradient, RawGradient
from brittle.attacks.noise import Noise
from brittle.attacks.oracle import Oracle, Rows
from brittle.attacks.sigma_zero import SigmaZero
from brittle.attacks.square import Square
from brittle.attacks.surviving import Surviving
from brittle.attacks.transfer import Transfer
from brittle.errors import BrittleError, unknown
from brittle.goals import margin
from brittle.models.guide import Guide
from brittle.threats import Threat

__all__ = [
    "APGD",
    "BIM",
    "FGSM",
    "FMN",
    "MIFGSM",
    "PGD",
    "Attack",
    "Auto",
    "CarliniWagner",
    "DeepFool",
    "LabelsOnly",
    "MinimalAttack",
    "Noise",
    "NormalizedGradient",
    "Oracle",
    "RawGradient",
    "Rows",
    "SigmaZero",
    "Square",
    "Transfer",
    "margin",
]

_FAMILIES: list[type[Attack]] = [
    Auto, RawGradient, NormalizedGradient, FGSM, BIM, PGD, MIFGSM, Noise,
    APGD, Square, DeepFool, FMN, CarliniWagner, SigmaZero, Transfer, LabelsOnly,
]  # fmt: skip
BY_NAME = {family.name: family for family in _FAMILIES}

AttackSpec = str | Attack | Sequence[str | Attack]
_SPELLINGS = {"cw": CarliniWagner.name, "c&w": CarliniWagner.name}
_RANDOM_TRIES = 100


def resolve_attacks(spec: AttackSpec, threat: Threat, effort: str, targeted: bool) -> list[Attack]:
    """Attack objects for names such as "pgd" or "pgd:steps=40:restarts=5", fit for the threat."""
    forms = (form(effort) for form in (Surviving, Auto, Scan, PoseSearch))
    # Of any other threat, nothing is known but how to draw.
    auto = next((form for form in forms if form.suits(threat)), Noise(_RANDOM_TRIES))
    given = spec.split(",") if isinstance(spec, str) else spec
    attacks: list[Attack] = []
    for item in given if isinstance(given, Sequence) else [given]:
        attack = _parse(item.strip(), auto) if isinstance(item, str) else item
        if type(attack) is Auto and isinstance(auto, Automatic):
            attack = replace(auto, effort=attack.effort)
        if not isinstance(attack, Attack):
            raise BrittleError(
                f"{attack!r} is not an attack. Give a name, an object from brittle.attacks, "
                "or an instance of your own brittle.BaseAttack."
            )
        if not attack.suits(threat):
            suited = (name for name, family in BY_NAME.items() if family().suits(threat))
            able = ", ".join(dict.fromkeys([auto.name, *suited]))
            raise BrittleError(
                f"{attack.label} does not work in {threat.wording().title}, only in "
                f"{', '.join(attack.norms)}. For {threat.name}, use one of: {able}."
            )
        attack.check_goal(targeted)
        if attack not in attacks:
            attacks.append(attack)
    if not attacks:
        raise BrittleError("No attack was given. Leave the option out to use 'auto'.")
    return attacks


def require_guidance(attacks: Sequence[Attack], guide: Guide) -> None:
    for attack in attacks:
        if attack.needs_gradient and not guide.has_gradient and not plugins.is_own(attack):
            raise BrittleError(
                f"{attack.label} follows a gradient, and a model that can only be asked gives "
                "none. Use `evaluate`, with auto or with a like model as --source."
            )


def _parse(text: str, auto: Attack) -> Attack:
    if plugins.is_in_file(text):
        own: Attack = plugins.build(text, Attack, "a brittle.BaseAttack")
        return own
    name, *settings = (part.strip() for part in text.lower().split(":"))
    if (name := _SPELLINGS.get(name, name)) not in BY_NAME:
        raise unknown("attack", name, BY_NAME)
    family = BY_NAME[name]
    if not settings:
        return auto if family is Auto else family()
    return family.from_text(dict(setting.partition("=")[::2] for setting in settings))
