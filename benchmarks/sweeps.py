"""FGSM and PGD-10 sweeps beside torchattacks and Foolbox, in one run."""

import foolbox
import torch
import torchattacks
from common import load, parser, right, timed

import brittle

FGSM_BUDGETS = [0.05 * step for step in range(7)]
PGD_BUDGETS = [levels / 255 for levels in (0, 0.25, 0.5, 1, 2, 4, 8)]
BATCH = 16


def with_torchattacks(model, steps, eps):
    if steps == 1:
        return torchattacks.FGSM(model, eps)
    return torchattacks.PGD(model, eps, eps / 4, steps)


def with_foolbox(model, steps, eps):
    attack = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=steps, random_start=True)
    attack = foolbox.attacks.FGSM() if steps == 1 else attack
    wrapped = foolbox.PyTorchModel(model, (0, 1), model.home())
    return lambda x, y: attack.run(wrapped, x, y, epsilon=eps)


def craft(attack, x, y):
    return torch.cat([attack(*batch) for batch in zip(x.split(BATCH), y.split(BATCH), strict=True)])


def peer_sweep(peer, model, x, y, steps, budgets):
    """The usual loop: attack every image at every budget, then look at the result."""
    attacked = (craft(peer(model, steps, eps), x, y) for eps in budgets)
    return torch.stack([right(model, images, y) for images in attacked])


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--pgd-every", type=int, default=1, help="PGD on every n-th image only")
    options = arguments.parse_args()
    model, x, y = load(options)
    peers = {"torchattacks": with_torchattacks, "Foolbox": with_foolbox}
    for peer in peers.values():  # first calls pay for imports and for choosing kernels
        craft(peer(model, 1, 0.1), x[:BATCH], y[:BATCH])
    brittle.evaluate(model, (x[:BATCH], y[:BATCH]), attack="fgsm", eps=0.1)
    for attack, steps, budgets in (("fgsm", 1, FGSM_BUDGETS), ("pgd", 10, PGD_BUDGETS)):
        x, y = (x, y) if steps == 1 else (x[:: options.pgd_every], y[:: options.pgd_every])
        times = []
        for name, peer in peers.items():
            held, seconds = timed(peer_sweep, peer, model, x, y, steps, budgets)
            times.append(seconds)
            each, worst = (held & held[0]).sum(1).tolist(), held.cumprod(0).sum(1).tolist()
            print(f"{attack}, {name}: {seconds:.1f} s, leaves {worst}, pointwise {each}")
        for pointwise in (False, True) if steps == 1 else (False,):
            result, seconds = timed(
                brittle.evaluate, model, (x, y), attack=attack, eps=budgets, pointwise=pointwise
            )
            print(
                f"{attack}{' pointwise' * pointwise}, brittle: {seconds:.1f} s, "
                f"leaves {[point.correct for point in result.curve]}, "
                f"{min(times) / seconds:.1f} times faster"
            )
    times = [timed(craft, peer(model, 10, 2 / 255), x, y)[1] for peer in peers.values()]
    seconds = timed(brittle.attack, model, x, y, eps=2 / 255, attack="pgd")[1]
    print(f"brittle.attack, PGD-10: {seconds:.1f} s: {min(times) / seconds:.2f} times faster")


if __name__ == "__main__":
    main()
