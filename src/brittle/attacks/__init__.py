"""The attacks, one file per family. Each is a frozen dataclass of its settings."""

from collections.abc import Sequence

from brittle.attacks.apgd import APGD
from brittle.attacks.auto import Auto
from brittle.attacks.base import Attack, MinimalAttack
from brittle.attacks.deepfool import DeepFool
from brittle.attacks.fmn import FMN
from brittle.attacks.gradient import BIM, FGSM, MIFGSM, PGD, NormalizedGradient, RawGradient
from brittle.attacks.noise import Noise
from brittle.attacks.sigma_zero import SigmaZero
from brittle.attacks.square import Square
from brittle.budgets import NORMS
from brittle.errors import BrittleError, unknown

__all__ = [
    "APGD",
    "BIM",
    "FGSM",
    "FMN",
    "MIFGSM",
    "PGD",
    "Attack",
    "Auto",
    "DeepFool",
    "MinimalAttack",
    "Noise",
    "NormalizedGradient",
    "RawGradient",
    "SigmaZero",
    "Square",
]

_FAMILIES: list[type[Attack]] = [
    Auto, RawGradient, NormalizedGradient, FGSM, BIM, PGD, MIFGSM, Noise,
    APGD, Square, DeepFool, FMN, SigmaZero,
]  # fmt: skip
BY_NAME = {family.name: family for family in _FAMILIES}

AttackSpec = str | Attack | Sequence[str | Attack]


def resolve_attacks(spec: AttackSpec, norm: str, effort: str, targeted: bool) -> list[Attack]:
    """Attack objects for names such as "pgd" or "pgd:steps=40:restarts=5", fit for the threat."""
    auto = Auto(effort)
    given = spec.split(",") if isinstance(spec, str) else spec
    attacks: list[Attack] = []
    for item in given if isinstance(given, Sequence) else [given]:
        attack = _parse(item, auto) if isinstance(item, str) else item
        if not isinstance(attack, Attack):
            raise BrittleError(
                f"{attack!r} is not an attack. Give a name, an object from brittle.attacks, "
                "or an instance of your own brittle.BaseAttack."
            )
        _check_pairing(attack, norm, targeted)
        if attack not in attacks:
            attacks.append(attack)
    if not attacks:
        raise BrittleError("No attack was given. Leave the option out to use 'auto'.")
    return attacks


def can_minimise(attacks: Sequence[Attack]) -> bool:
    return all(isinstance(attack, MinimalAttack) for attack in attacks)


def _parse(text: str, auto: Auto) -> Attack:
    name, *settings = (part.strip() for part in text.lower().split(":"))
    if name not in BY_NAME:
        raise unknown("attack", name, BY_NAME)
    family = BY_NAME[name]
    if not settings:
        return auto if family is Auto else family()
    values = dict(setting.partition("=")[::2] for setting in settings)
    return family.from_text(values)


def _check_pairing(attack: Attack, norm: str, targeted: bool) -> None:
    if norm not in attack.norms:
        able = ", ".join(name for name, family in BY_NAME.items() if norm in family.norms)
        raise BrittleError(
            f"{attack.label} does not work in {NORMS[norm]}, only in {', '.join(attack.norms)}. "
            f"For {norm}, use one of: {able}."
        )
    attack.check_goal(targeted)
