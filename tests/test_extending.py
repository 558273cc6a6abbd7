"""A judge, a threat and an attack, each from one file outside the package."""

import json
import runpy

import numpy as np
import pytest
import torch
from helpers import codes

import brittle

JUDGE = """
import brittle

class DayOrNight(brittle.Judge):
    classes = ("night", "day")

    def answer(self, images):
        return (images.numpy().mean(axis=(1, 2, 3)) > 0.5).astype(int)
"""
THREAT = """
from brittle.threats import Threat, Wording, uniform

class Fog(Threat):
    name = "fog"

    def unchanged(self, origin):
        return origin.new_zeros(len(origin), 1)

    def render(self, origin, density):
        return origin + density * (self.high - origin)

    def measure(self, origin, density):
        return density[:, 0].abs()

    def random(self, origin, eps, keys):
        return eps[:, None] * uniform(keys, 1)

    def wording(self):
        return Wording(title="fog", axis="Fog <density>", meaning="ε is how thick it is.", unit="%")
"""
ATTACKS = """
import brittle

class Thickest(brittle.attacks.Attack):
    name = "thickest"
    overshoot = 1

    def suits(self, threat):
        return threat.name == "fog"

    def craft(self, oracle, rows):
        return self.overshoot * rows.eps[:, None]

class Cheat(Thickest):
    overshoot = 5

class Brighter(brittle.BaseAttack):
    def forward(self, model, x, y, eps):
        return (x + eps).clamp(*self.bounds)
"""
# Fog of density d turns a night of brightness b into day once b + d (1 − b) > 1/2.
BRIGHTNESS = torch.tensor([0.45, 0.4, 0.3, 0.2, 0.8])
THRESHOLDS = ((0.5 - BRIGHTNESS) / (1 - BRIGHTNESS)).where(BRIGHTNESS < 0.5, torch.inf)
DATA = BRIGHTNESS.view(-1, 1, 1, 1).repeat(1, 3, 4, 4), (BRIGHTNESS > 0.5).long()
BUDGETS = [0.05, 0.12, 0.25, 0.33]


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", images=DATA[0].numpy(), labels=DATA[1].numpy())
    names = {}
    for file, source in {"judge.py": JUDGE, "fog.py": THREAT, "attacks.py": ATTACKS}.items():
        (tmp_path / file).write_text(source)
        names |= runpy.run_path(file)
    return names


def exact_curve():
    return [pytest.approx(float((eps < THRESHOLDS).float().mean())) for eps in BUDGETS]


@pytest.mark.parametrize("attack", ["auto", "attacks.py:Thickest"])
def test_a_judge_of_labels_and_a_threat_that_is_no_ball_give_the_exact_curve(own, attack):
    result = brittle.evaluate(
        own["DayOrNight"](), DATA, threat=own["Fog"](), attack=attack, eps=BUDGETS
    )
    assert [result.accuracy(eps) for eps in BUDGETS] == exact_curve()
    assert (result.distances >= THRESHOLDS).all()
    fooled = own["DayOrNight"]().answer(result.adversarials()) != DATA[1].numpy()
    assert fooled.tolist() == result.distances.isfinite().tolist()


def test_all_three_work_from_the_command_and_the_run_outlives_their_files(own, cli, tmp_path):
    parts = ["--threat", "fog.py:Fog", "--attack", "attacks.py:Thickest"]
    budgets = ",".join(map(str, BUDGETS))
    done = cli(
        "evaluate", "judge.py:DayOrNight", "data.npz", *parts, "--eps", budgets, "--out", "r"
    )
    assert done.code == 0, done.err
    assert "25%" in done.out
    for file in tmp_path.glob("*.py"):
        file.unlink()
    assert [brittle.load("r").accuracy(eps) for eps in BUDGETS] == exact_curve()
    assert cli("report", "r").code == 0
    page = (tmp_path / "r/report.html").read_text()
    assert "ε is how thick it is." in page and "<density>" not in page and "L∞" not in page
    assert json.loads((tmp_path / "r/result.json").read_text())["settings"]["norm"] == "fog"


def test_the_verifier_holds_an_attack_to_the_threats_own_measure(own):
    result = brittle.evaluate(
        own["DayOrNight"](), DATA, threat=own["Fog"](), attack=own["Cheat"](), eps=0.05
    )
    assert result.distances.isinf().all() and "invalid-examples" in codes(result)


def test_a_judge_of_labels_is_attacked_in_a_norm_and_passes_no_gate(own):
    judge = own["DayOrNight"]()
    result = brittle.evaluate(judge, DATA, attack="attacks.py:Brighter", eps=[0.07, 0.25])
    assert [result.accuracy(0.07), result.accuracy(0.25)] == [0.8, 0.4]
    by_default = brittle.evaluate(judge, DATA, eps=0.01, require="1%@0.01")
    assert by_default.verdicts[0].status == "refused" and "queries" in codes(by_default)


def test_a_judge_in_a_file_is_found_again_to_verify_its_images(own, cli):
    options = ["--attack", "attacks.py:Brighter", "--eps", "32/255", "--save-images", "--out", "r"]
    assert cli("evaluate", "judge.py:DayOrNight", "data.npz", *options).code == 0
    assert brittle.verify("r").valid == 2


def test_a_judge_of_scores_is_attacked_by_queries(linear):
    weight, bias = (tensor.detach().numpy() for tensor in linear.model[1].parameters())
    judge = variant(brittle.Judge, answer=lambda self, x: x.flatten(1).numpy() @ weight.T + bias)
    exact = linear.exact("linf")
    result = brittle.evaluate(judge, linear.data, eps=2 * float(exact.max()), effort="quick")
    assert result.distances.isfinite().all() and (result.distances >= exact).all()
    assert codes(result) == ["queries"]
    # Clopper and Pearson's upper end for none of twelve.
    assert result.interval(result.curve[0].eps) == pytest.approx((0, 1 - 0.025 ** (1 / 12)))


def test_a_threat_needs_no_wording(own):
    plain = variant(own["Fog"], wording=brittle.threats.Threat.wording)
    assert "ε (fog)" in repr(brittle.evaluate(own["DayOrNight"](), DATA, threat=plain, eps=0.1))


def test_a_module_guides_the_attack_on_a_judge(own):
    twin = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2))
    twin[1].weight.data = torch.tensor([[-1.0], [1.0]]).repeat(1, 48)
    twin[1].bias.data = torch.tensor([24.0, -24.0])
    result = brittle.evaluate(own["DayOrNight"](), DATA, source=twin, eps=[0.07, 0.25])
    assert [result.accuracy(0.07), result.accuracy(0.25)] == [0.8, 0.4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threat": "fog.py:Fog"}, "Give --eps"),
        ({"threat": "fog.py:Fog", "eps": 0.1, "attack": "pgd"}, "For fog, use one of: noise"),
        ({"threat": "fog.py:Fog", "eps": 0.1, "save_images": True}, "needs a norm"),
        ({"threat": "fog.py:Mist"}, "Fog"),
        ({"threat": "judge.py:DayOrNight"}, "Make it give a brittle.threats.Threat"),
        ({"attack": "nowhere.py:Attack"}, "no file nowhere.py"),
        ({"mean": 0.5}, "Leave out mean"),
        ({"threat": "fog.py:Fog", "norm": "l2"}, "only one of the two"),
        ({"attack": "pgd", "eps": 0.1}, "only be asked"),
        ({"source_weights": "weights.pt"}, "for a --source"),
    ],
)
def test_parts_that_do_not_fit_are_refused(own, options, message):
    with pytest.raises(brittle.BrittleError, match=message):
        brittle.evaluate(own["DayOrNight"](), DATA, **options)


def test_nothing_that_needs_a_gradient_pretends_to_work_on_labels(own):
    with pytest.raises(brittle.BrittleError, match="only be asked"):
        brittle.attack(own["DayOrNight"](), *DATA, eps=0.1)
    with pytest.raises(brittle.BrittleError, match="only be asked"):
        brittle.patch(own["DayOrNight"](), "data.npz", target="day", out="patch")


def variant(base, **members):
    return type("Variant", (base,), members)()


@pytest.mark.parametrize(
    "form",
    [
        lambda day: day.astype(float),
        lambda day: day.tolist(),
        lambda day: np.array(["night", "day"])[day],
        lambda day: torch.from_numpy(day)[:, None],
        lambda day: np.eye(2)[1 - day][:, ::-1],
    ],
)
def test_labels_may_come_in_any_usual_form(own, form):
    plain = own["DayOrNight"]()
    judge = variant(type(plain), answer=lambda self, images: form(plain.answer(images)))
    result = brittle.evaluate(judge, DATA, attack="attacks.py:Brighter", eps=0.07)
    assert result.accuracy(0.07) == 0.8 and not any("probabilit" in n for n in result.run.notes)


@pytest.mark.parametrize("answer", [None, [0.3] * 5, [2] * 5, ["dusk"] * 5, [0]])
def test_an_answer_that_is_no_class_is_refused(own, answer):
    with pytest.raises(brittle.BrittleError, match="index or name"):
        brittle.evaluate(variant(own["DayOrNight"], answer=lambda *_: answer), DATA, eps=0)


def test_a_judge_whose_boundary_has_moved_gets_no_old_result(own):
    class Shifting(own["DayOrNight"]):
        shift = 0.0

        def answer(self, images):
            return super().answer(images + self.shift)

    options = {"attack": "noise", "eps": 0.001, "out": "run"}
    first = brittle.evaluate(Shifting(), DATA, **options)
    assert brittle.evaluate(Shifting(), DATA, **options).run == first.run
    Shifting.shift = 0.005  # which changes no image's class
    with pytest.raises(brittle.BrittleError, match="differs in: model"):
        brittle.evaluate(Shifting(), DATA, **options)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"shape": "square"}, "its own shape"),
        ({"render": lambda self, x, d: x}, "random changes no image"),
        ({"render": lambda self, x, d: x.add_(d)}, "may not write into origin"),
        ({"render": lambda self, x, d: x + 9 * d}, "pixel range"),
        ({"render": lambda self, x, d: (x + d).view(-1, 3, 4, 4)}, "flat tensor"),
        ({"render": lambda self, x, d: x.numpy()}, "flat tensor"),
        ({"render": lambda self, x, d: x * d}, "unchanged has to render as origin"),
        ({"measure": lambda self, x, d: d}, "measure"),
        ({"measure": lambda self, x, d: -d[:, 0]}, "measure"),
        ({"unchanged": lambda self, x: x.new_zeros(len(x))}, "unchanged has to give"),
        ({"wording": lambda self: "fog"}, "Wording"),
    ],
)
def test_a_threat_that_breaks_its_contract_is_refused(own, members, message):
    with pytest.raises(brittle.BrittleError, match=message):
        brittle.evaluate(own["DayOrNight"](), DATA, threat=variant(own["Fog"], **members), eps=0.3)


def test_runs_under_a_threat_with_other_settings_are_not_compared(own):
    def run(colour):
        threat = own["Fog"]()
        threat.colour = colour
        return brittle.evaluate(own["DayOrNight"](), DATA, threat=threat, eps=0.3)

    assert "weak-attack" in codes(run("grey"))
    assert not brittle.compare(run("grey"), run("grey")).differences[-1].change
    with pytest.raises(brittle.BrittleError, match="different threats"):
        brittle.compare(run("grey"), run("white"))


def test_an_attack_cannot_move_the_originals_or_the_budget(own):
    def craft(self, oracle, rows):
        return rows.origin.add_(rows.eps.mul_(20)[:, None]).clamp_(0, 1)

    meddler = variant(brittle.attacks.Attack, craft=craft)
    result = brittle.evaluate(own["DayOrNight"](), DATA, attack=meddler, eps=0.01)
    assert result.accuracy(0.01) == 1 and "invalid-examples" in codes(result)
    with pytest.raises(brittle.BrittleError, match="parameters, \\[5, 48\\]"):
        empty = variant(brittle.attacks.Attack, craft=lambda *_: None)
        brittle.evaluate(own["DayOrNight"](), DATA, attack=empty, eps=0.01)
