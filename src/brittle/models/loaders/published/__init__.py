"""Models from timm, torchvision and Hugging Face, with their publishers' preprocessing."""
