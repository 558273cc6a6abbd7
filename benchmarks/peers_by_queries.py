"""Foolbox's and ART's query attacks, one image at a time, cut off at a number of queries.

A peer is credited with the closest fooling image that it ever asked about, whether or not it would
have returned that one.
"""

import warnings
from contextlib import suppress

import foolbox
import numpy as np
import torch
from art.attacks import evasion
from art.estimators.classification import BlackBoxClassifierNeuralNetwork
from torch import nn

ORDERS = {"linf": np.inf, "l2": 2}


class OutOfQueries(Exception):
    pass


class Watched(nn.Module):
    def __init__(self, model, image, label, norm, queries):
        super().__init__()
        self.model, self.image, self.label = model, image, label
        self.order, self.left, self.closest = ORDERS[norm], queries, np.inf
        self.eval()

    @torch.no_grad()
    def forward(self, x):
        if self.left <= 0:
            raise OutOfQueries
        logits = torch.cat([self.model(part) for part in x[: self.left].split(8)])
        fooling = x[: self.left][logits.argmax(1) != self.label]
        sizes = torch.linalg.vector_norm((fooling - self.image).flatten(1), self.order, dim=1)
        self.closest = min([self.closest, *sizes.tolist()])
        self.left -= len(x)
        if self.left < 0:
            raise OutOfQueries
        return logits


def as_art(watched, classes):
    return BlackBoxClassifierNeuralNetwork(
        lambda x: watched(torch.from_numpy(x).float()).softmax(1).numpy(),
        watched.image.shape[1:],
        classes,
        channels_first=True,
        clip_values=(0, 1),
    )


def foolbox_hop_skip_jump(watched, norm, classes, eps):
    attack = foolbox.attacks.HopSkipJumpAttack(constraint=norm, steps=10_000)
    model = foolbox.PyTorchModel(watched, (0, 1))
    attack.run(model, watched.image, watched.label[None])


def art_hop_skip_jump(watched, norm, classes, eps):
    model = as_art(watched, classes)
    attack = evasion.HopSkipJump(model, norm=ORDERS[norm], max_iter=10_000, verbose=False)
    attack.generate(watched.image.numpy())


def art_square(watched, norm, classes, eps):
    model, order = as_art(watched, classes), ORDERS[norm]
    attack = evasion.SquareAttack(model, order, max_iter=watched.left, eps=eps, verbose=False)
    attack.generate(watched.image.numpy())


def distances(attack, model, x, y, norm, queries, eps=None):
    found, classes = [], model(x[:1]).shape[1]
    for number, (image, label) in enumerate(zip(x, y, strict=True)):
        torch.manual_seed(number)
        np.random.seed(number)
        watched = Watched(model, image[None], label, norm, queries)
        with suppress(OutOfQueries), warnings.catch_warnings(action="ignore"):
            attack(watched, norm, classes, eps)
        found.append(watched.closest)
    return torch.tensor(found)
