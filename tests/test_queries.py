"""Models that can only be asked: exact distances, and counts held against what they really saw."""

import numpy as np
import pytest
import torch
from helpers import Sign, codes, linear_problem, size, write_colours
from torch import nn

import brittle
from brittle import BrittleError


class Asked:
    """A module as a function that counts its inputs."""

    def __init__(self, model, form=lambda z: z):
        self.model, self.form, self.seen = model, form, 0

    def __call__(self, images):
        assert images.dtype == np.float32
        self.seen += len(images)
        return self.form(self.model(torch.from_numpy(images)).detach().numpy())


def labels(z):
    return z.argmax(1)


def probabilities(z):
    return torch.from_numpy(z).softmax(1).numpy()


def ratios(result, exact):
    assert (result.distances >= 0.9999 * exact).all()
    return result.distances / exact


@pytest.fixture
def small():
    return linear_problem(classes=3, count=6, shape=(3, 4, 4))


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("form", [labels, probabilities])
def test_distances_come_close_to_the_exact_ones(small, norm, form):
    result = brittle.evaluate(Asked(small.model, form), small.data, norm=norm, queries=500)
    assert ratios(result, small.exact(norm)).median() < 1.35
    examples = result.adversarials()
    assert (small.model(examples).argmax(1) != small.y).all()
    assert torch.allclose(size(examples - small.x, norm).float(), result.distances, rtol=1e-4)


@pytest.mark.parametrize("form", [labels, probabilities])
def test_a_guide_saves_queries(form):
    problem = linear_problem(classes=2, count=6, shape=(3, 16, 16))
    like = linear_problem(classes=2, shape=(3, 16, 16), seed=1).model
    like[1].weight.data = 0.5 * like[1].weight.data + problem.model[1].weight.data

    def median(**options):
        model = Asked(problem.model, form)
        result = brittle.evaluate(model, problem.data, norm="l2", queries=50, **options)
        return ratios(result, problem.exact("l2")).median()

    assert median(source=like) < 1.2 and median() > 3


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("form", [labels, probabilities])
def test_a_target_is_reached_nearly_as_closely_as_with_gradients(small, norm, form):
    options = {"norm": norm, "target": int(small.y[0])}
    result = brittle.evaluate(Asked(small.model, form), small.data, queries=400, **options)
    best, others = brittle.evaluate(small.model, small.data, **options), small.y != small.y[0]
    assert (small.model(result.adversarials()).argmax(1) == small.y[0]).all()
    assert (result.distances / best.distances)[others].median() < 1.5


@pytest.mark.parametrize("form", [labels, probabilities])
def test_answers_put_right_a_guide_that_is_wrong_in_places(form):
    problem, like = (linear_problem(classes=2, count=4, shape=(3, 6, 6)) for _ in range(2))
    like.model[1].weight.data.view(2, 3, 6, 6)[:, :, 3:] *= -0.5  # so it takes thrice the distance
    model = Asked(problem.model, form)
    result = brittle.evaluate(model, problem.data, norm="l2", queries=200, source=like.model)
    assert ratios(result, problem.exact("l2")).median() < 1.5


def test_scores_too_coarse_to_climb_are_searched_as_labels(small):
    rounded = Asked(small.model, lambda z: probabilities(30 * z).round(1))
    result = brittle.evaluate(rounded, small.data, norm="l2", queries=400)
    assert ratios(result, small.exact("l2")).median() < 1.5


class Poking(brittle.BaseAttack):
    def forward(self, model, x, y, eps):
        for _ in range(self.calls):
            model(x)
        return (x + eps).clamp(0, 1)

    calls = 5


@pytest.mark.parametrize(
    "options",
    [
        {"queries": 10, "form": labels},
        {"queries": 60, "form": labels, "save_images": True, "norm": "l2"},
        {"queries": 210, "form": labels, "count": 1},
        {"queries": 60, "target": 1, "eps": [0.01, 0.05, 0.3]},
        {"queries": 60, "eps": [0, 0.01, 0.05], "pointwise": True},
        {"queries": 60, "eps": [0.001, 0.002], "attack": "square,noise:restarts=99,auto"},
        {"queries": 30, "eps": [0.01, 0.1], "attack": "pgd,auto", "source": True},
        {"queries": 30, "eps": 0.1, "attack": Poking()},
    ],
)
def test_the_counts_are_all_that_the_model_saw_and_stay_under_the_cap(options, tmp_path):
    options = dict(options)
    problem = linear_problem(count=options.pop("count", 5))
    model = Asked(problem.model, options.pop("form", probabilities))
    if "source" in options:
        options["source"] = problem.model
    result = brittle.evaluate(model, problem.data, out=tmp_path, **options)
    assert model.seen == result.queries.sum() and result.queries.max() <= options["queries"]
    assert result.run.gallery


def test_an_attack_of_ones_own_cannot_overdraw(small):
    greedy, model = Poking(), Asked(small.model)
    greedy.calls = 50
    with pytest.raises(BrittleError, match="more often than --queries"):
        brittle.evaluate(model, small.data, eps=0.1, attack=greedy, queries=20)
    assert model.seen <= 20 * len(small.x)


def test_a_module_under_a_cap_gives_no_gradient(small):
    result = brittle.evaluate(small.model, small.data, queries=20)
    assert result.run.provenance.backwards == 0 and result.passes == result.queries.sum()
    with pytest.raises(RuntimeError, match="does not require grad"):
        brittle.evaluate(small.model, small.data, queries=20, eps=0.1, attack=Sign())


def test_a_random_model_is_not_broken_by_luck(small):
    def noisy(z):
        return labels(z + np.random.normal(0, 0.3, z.shape))

    model = Asked(small.model, noisy)
    result = brittle.evaluate(model, small.data, norm="l2", queries=1500)
    attacked = result.distances > 0
    assert "random-model" in codes(result) and model.seen == result.queries.sum()
    assert (result.distances >= small.exact("l2"))[attacked].all()
    assert result.distances.isfinite().sum() >= 5


def test_neither_the_batch_nor_a_report_changes_a_distance(small, tmp_path):
    def distances(**options):
        return brittle.evaluate(Asked(small.model, labels), small.data, queries=60, **options)

    assert torch.allclose(distances().distances, distances(batch_size=4, out=tmp_path).distances)


def test_success_against_queries(small, tmp_path):
    eps = 2 * float(small.exact("linf").max())
    model = Asked(small.model, labels)
    result = brittle.evaluate(model, small.data, eps=eps, queries=300, out=tmp_path)
    rates = [result.success_rate(eps, queries=count) for count in (1, 30, 100, 300)]
    assert rates == sorted(rates) and rates[0] == 0 and rates[-1] == result.success_rate(eps) == 1
    assert result.queries.max() < 250  # a broken image is left alone
    page, table = ((tmp_path / name).read_text() for name in ("report.html", "images.csv"))
    assert "Success as the queries grow" in page and "% sure" not in page
    assert table.splitlines()[1].endswith(f",{result.queries[0]}")


def test_it_fails_a_gate_but_passes_one_only_knowingly(small):
    result = brittle.evaluate(Asked(small.model), small.data, eps=[1e-6, 0.5], queries=20)
    assert result.meets("90%@0.5").status == "fail"
    with pytest.raises(BrittleError, match="--accept queries"):
        result.meets("10%@0.000001")
    assert result.meets("10%@0.000001", accept="queries")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": 3}, "at least 10"),
        ({"queries": 12, "eps": [0.1 * i for i in range(1, 9)], "attack": "noise"}, "or more"),
        ({"norm": "l0"}, "linf or l2"),
        ({"target": "least-likely"}, "no least likely"),
        ({"attack": "square"}, "Give --eps"),
        ({"weights": "w.pt"}, "for a torch module"),
        ({"source": lambda x: x[:, 0, 0, :3], "queries": 50}, "has no gradient"),
    ],
)
def test_what_cannot_be_asked_for_is_refused(small, options, message):
    with pytest.raises(BrittleError, match=message):
        brittle.evaluate(Asked(small.model, labels), small.data, **options)


FUNCTIONS = """
import brittle

NAMES = ["Red", "green", "blue"]

def names(images):
    return [NAMES[index] for index in images.mean((2, 3)).argmax(1)]

def indices(images):
    return 2 - images.mean((2, 3)).argmax(1)

def misspelt(images):
    return [name.replace("blue", "bleu") for name in names(images)]

def in_levels(images):
    assert images.shape[1:] == (3, 8, 8) and images.max() > 2
    return images.mean((2, 3))

def factory():
    return brittle.load_model(in_levels, size=8, bounds=(0, 255), classes=NAMES)
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_colours(tmp_path / "data", ["blue", "green", "red"], 2)
    (tmp_path / "model.py").write_text(FUNCTIONS)


@pytest.mark.parametrize("name", ["names", "indices", "factory"])
def test_classes_need_not_be_repeated(files, name):
    assert brittle.evaluate(f"model.py:{name}", "data", eps=0).accuracy(0) == 1


def test_an_answer_that_the_data_does_not_know_is_named(files):
    result = brittle.evaluate("model.py:misspelt", "data", eps=0)
    assert result.accuracy(0) == 4 / 6 and "also answered bleu" in repr(result)
    mapped = brittle.evaluate("model.py:misspelt", "data", eps=0, label_map={"blue": "bleu"})
    assert mapped.accuracy(0) == 1


def test_the_command_states_its_default_cap_and_its_files_verify(files, cli):
    done = cli("evaluate", "model.py:names", "data", "--eps", 0.2, "--save-images", "--out", "r")
    assert "at most 1,000 queries for each image, so 6,000 in all" in done.err
    assert done.code == 0 and brittle.verify("r").valid == 6


def test_a_photograph_is_fooled_by_queries(files):
    result = brittle.attack_photos("model.py:factory", "data/red/0.png", queries=100, out="r")
    assert brittle.verify("r").valid == 1 and result.queries.max() <= 100
    assert 17 <= result.distances[0] < 30  # levels; its red leads by 35


def test_a_function_that_raises_loses_no_finished_work(small, tmp_path):
    def flaky(z):
        if model.seen > model.quota:
            raise ConnectionError("quota exceeded")
        return labels(z)

    model, options = Asked(small.model, flaky), {"queries": 50, "batch_size": 1}
    model.quota = np.inf
    whole, model.seen, model.quota = brittle.evaluate(model, small.data, **options), 0, 200
    with pytest.raises(BrittleError, match="ConnectionError: quota exceeded"):
        brittle.evaluate(model, small.data, out=tmp_path, **options)
    model.seen, model.quota = 0, 200  # too few to start again
    resumed = brittle.evaluate(model, small.data, out=tmp_path, **options)
    assert torch.equal(resumed.distances, whole.distances)


def test_a_module_with_no_gradient_at_all_is_asked(small):
    class Sealed(nn.Module):
        def forward(self, x):
            return torch.tensor(x.flatten(1).detach().numpy() @ weight.T + bias)

    weight, bias = (tensor.detach().numpy() for tensor in small.model[1].parameters())
    result = brittle.evaluate(Sealed(), small.data, eps=1.5 * float(small.exact("linf").max()))
    assert result.distances.isfinite().all() and result.queries.max() <= 1000


def test_photographs_get_a_guide_fitted_to_the_models_answers(resnet, tmp_path, monkeypatch):
    monkeypatch.setattr("brittle.engine.queries.stand_in.BACKBONE", resnet)
    data = write_colours(tmp_path, ["blue", "green"], 1)
    model = Asked(lambda x: x.mean((2, 3)).flip(1)[:, :2], labels)
    result = brittle.evaluate(model, data, size=64, eps=0.5, queries=30)
    assert f"a head on {resnet}, fitted to 2 images" in result.run.notes[-1]
    assert result.accuracy(0.5) == 0 and model.seen == result.queries.sum()


@pytest.mark.parametrize(
    "form",
    [
        lambda z: {"confidence": probabilities(z).max(1), "label": labels(z)},
        lambda z: (labels(z), probabilities(z).max(1, keepdims=True)),
        lambda z: {"features": -z, "label": labels(z)},
        lambda z: (-np.sort(-z), np.argsort(-z)),
        lambda z: z.astype(">f4"),
    ],
)
def test_a_label_is_not_mistaken_for_what_comes_with_it(form):
    problem = linear_problem(classes=2)
    ones = problem.x[problem.y == 1], problem.y[problem.y == 1]
    result = brittle.evaluate(Asked(problem.model, form), ones, eps=0.5, queries=60)
    assert (result.accuracy(0), result.accuracy(0.5)) == (1, 0)


def test_a_stopped_run_accounts_for_the_images_that_it_never_came_to(small):
    result = brittle.evaluate(model := Asked(small.model), small.data, queries=30, time=0.001)
    assert result.run.stopped.queries and f"Queries: {model.seen} in all" in repr(result)


def test_an_edited_function_of_labels_gets_no_old_result_under_a_small_cap(tmp_path):
    problem, options = linear_problem(count=16), {"eps": 0.01, "queries": 40, "out": tmp_path}
    brittle.evaluate(model := Asked(problem.model, labels), problem.data, **options)
    with pytest.raises(BrittleError, match="differs in: model"):
        brittle.evaluate(lambda x: model((x * 32).round() / 32), problem.data, **options)
