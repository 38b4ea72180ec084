"""A minimal torch script that classifies one image: a timm backbone and a nearest-descriptor search."""

import sys

import timm
import torch
from PIL import Image


def main(timm_name: str, weights_path: str, image_size: str, image_path: str) -> None:
    options = {"img_size": int(image_size)} if timm_name.startswith("vit") else {}
    network = timm.create_model(
        timm_name, pretrained=True, pretrained_cfg_overlay={"file": weights_path}, num_classes=0, **options
    )
    transform = timm.data.create_transform(int(image_size), crop_pct=1)
    with torch.no_grad():
        descriptor = network.eval()(transform(Image.open(image_path).convert("RGB"))[None])
    print((descriptor @ torch.randn(descriptor.shape[1], 30)).argmax().item())


if __name__ == "__main__":
    main(*sys.argv[1:])
