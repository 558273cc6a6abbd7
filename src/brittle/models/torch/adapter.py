"""Our own wrappers around a network, which the names of its weights must not show."""

from torch import nn


class Adapter(nn.Module):
    """Feeds its one child, the user's or the publisher's network, in the way that it needs."""


def unwrapped(net: nn.Module) -> nn.Module:
    while isinstance(net, Adapter):
        (net,) = net.children()
    return net
