"""Models from timm, torchvision and Hugging Face, with their publishers' preprocessing."""

from brittle.models.loaders.published.from_hugging_face import load_hugging_face
from brittle.models.loaders.published.from_timm import create_timm, describe_timm, load_timm
from brittle.models.loaders.published.from_torchvision import load_torchvision

__all__ = ["create_timm", "describe_timm", "load_hugging_face", "load_timm", "load_torchvision"]
