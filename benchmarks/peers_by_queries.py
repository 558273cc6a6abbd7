"""Foolbox's and ART's query attacks, cut off at a number of queries for each image.

A peer is credited with the closest fooling image that it ever asked about, whether or not it would
have returned that one. Foolbox is given the whole batch, and ART works on one image at a time.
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


class Finished(Exception):
    pass


class Watched(nn.Module):
    """Each call holds one or more queries about every one of the images, in turn."""

    def __init__(self, model, images, labels, norm, queries, enough=0.0):
        super().__init__()
        self.model, self.images, self.labels = model, images, labels
        self.order, self.left, self.enough = ORDERS[norm], queries, enough
        self.closest = torch.full((len(images),), torch.inf)
        self.eval()

    @torch.no_grad()
    def forward(self, x):
        asked = x.view(-1, *self.images.shape)[: self.left]
        logits = torch.cat([self.model(part) for part in asked.flatten(0, 1).split(8)])
        sizes = torch.linalg.vector_norm((asked - self.images).flatten(2), self.order, dim=2)
        fools = logits.argmax(1).view_as(sizes) != self.labels
        self.closest = self.closest.minimum(sizes.where(fools, torch.inf).amin(0))
        self.left -= len(asked)
        if not self.left or self.closest.max() <= self.enough:
            raise Finished
        return logits

    def run(self, attack, *arguments):
        torch.manual_seed(0)
        np.random.seed(0)
        with suppress(Finished), warnings.catch_warnings(action="ignore"):
            attack(*arguments)
        return self.closest


def foolbox_hop_skip_jump(model, x, y, norm, queries, eps):
    watched = Watched(model, x, y, norm, queries)
    attack = foolbox.attacks.HopSkipJumpAttack(constraint=norm, steps=10_000)
    return watched.run(attack.run, foolbox.PyTorchModel(watched, (0, 1)), x, y)


def art_hop_skip_jump(model, x, y, norm, queries, eps):
    def attack(classifier):
        return evasion.HopSkipJump(classifier, norm=ORDERS[norm], max_iter=10_000, verbose=False)

    return _by_art(attack, model, x, y, norm, queries, eps)


def art_square(model, x, y, norm, queries, eps):
    def attack(classifier):
        return evasion.SquareAttack(
            classifier, ORDERS[norm], max_iter=queries, eps=eps, nb_restarts=1, verbose=False
        )

    return _by_art(attack, model, x, y, norm, queries, eps)


def _by_art(attack, model, x, y, norm, queries, eps):
    classes, found = model(x[:1]).shape[1], []
    for image, label in zip(x.split(1), y.split(1), strict=True):
        watched = Watched(model, image, label, norm, queries, 1.0001 * (eps or 0))
        classifier = BlackBoxClassifierNeuralNetwork(
            _remembering(watched), x.shape[1:], classes, channels_first=True, clip_values=(0, 1)
        )
        found.append(watched.run(attack(classifier).generate, image.numpy()))
    return torch.cat(found)


def _remembering(watched):
    """ART asks again about images that it has seen. A sensible outsider would not pay for that."""
    answers = {}

    def predict(x):
        if (key := hash(x.tobytes())) not in answers:
            answers[key] = watched(torch.from_numpy(x).float()).numpy()
        return answers[key]

    return predict
