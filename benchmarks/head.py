"""Training a head, beside ten epochs of the usual loop over a frozen ResNet-18."""

import argparse
import tempfile
from pathlib import Path

import timm
import torch
from common import timed
from PIL import Image
from torch.nn import functional as F
from torchvision import transforms

import brittle
from brittle.data.sources import open_parts, parts_of
from brittle.models.loaders.saved import read_card
from brittle.progress import Reporter


def usual_loop(data):
    train, held_out = open_parts(parts_of(data), Reporter(False), False)
    classes = sorted({item.label for item in train.items})
    net = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=len(classes)).eval()
    net.requires_grad_(False).fc.requires_grad_(True)
    plain = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    crop = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    augmented = transforms.Compose([*crop, *plain.transforms[2:]])

    def batches(part, transform):
        for positions in torch.randperm(len(part)).split(16):
            items = [part.items[i] for i in positions]
            pictures = [Image.open(part.reader.paths[item.key]).convert("RGB") for item in items]
            labels = torch.tensor([classes.index(item.label) for item in items])
            yield torch.stack([*map(transform, pictures)]), labels

    optimiser = torch.optim.Adam(net.fc.parameters(), 3e-3)
    for _ in range(10):
        for x, y in batches(train, augmented):
            optimiser.zero_grad()
            F.cross_entropy(net(x), y).backward()
            optimiser.step()
    return sum(int((net(x).argmax(1) == y).sum()) for x, y in batches(held_out, plain)) / len(
        held_out
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", help="class folders")
    data = parser.parse_args().data
    torch.manual_seed(0)
    accuracy, theirs = timed(usual_loop, data)
    print(f"usual loop: {accuracy:.1%} in {theirs:.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        _, ours = timed(brittle.train, data, out=folder, device="cpu")
        accuracy = read_card(Path(folder)).training["accuracy"]
    print(f"brittle: {accuracy:.1%} in {ours:.1f} s, {theirs / ours:.1f} times faster")


if __name__ == "__main__":
    main()
