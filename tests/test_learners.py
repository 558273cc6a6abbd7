"""The mistakes that a first attack has, and what is said of them."""

import pytest
import torch

import brittle
from brittle import BrittleError


class Learning(brittle.BaseAttack):
    def __init__(self, finish):
        self.finish = finish

    def forward(self, model, x, y, eps):
        x.requires_grad_()
        (slope,) = torch.autograd.grad(torch.nn.functional.cross_entropy(model(x), y), x)
        return self.finish(x, eps * slope.sign())


@pytest.mark.parametrize(
    ("finish", "said"),
    [
        (lambda x, step: x + step, r"pixels run from -1\.1 to 1\.1, outside \[-1, 1\]\. .*Clip"),
        (lambda x, step: (x + step).clamp(0, 1), r"rules: a change measures 1 in L∞, 10 times"),
        (lambda x, step: x + step / 0 * 0, "rules: some values are NaN"),
    ],
)
def test_a_learner_is_told_which_rule_was_broken(digits, finish, said):
    with pytest.raises(BrittleError, match=said):
        Learning(finish).test(digits.folder, (2 * digits.x - 1, digits.y), 0.1, bounds=(-1, 1))


def test_a_learner_is_told_of_stepping_the_wrong_way(digits):
    with pytest.warns(UserWarning, match="wrong way"):
        assert (
            Learning(lambda x, step: (x - step).clamp(0, 1)).test(digits.model, digits.data, 0.02)
            == 0
        )
