"""Fine-tune ResNet-18 to a target accuracy, and print the time taken as JSON.

Usage: python -m benchmarks.peers.fine_tuning TRAIN.csv TEST.csv TARGET_ACCURACY START_TIMESTAMP

Training stops at the first epoch that reaches the target on the test images, and evaluation is not timed.
Both favour this peer.
"""

import csv
import json
import sys
import time
from pathlib import Path

import timm
import torch

from benchmarks.peers.classifiers import BATCH_SIZE, load_batch

MAX_EPOCH_COUNT = 20


def load_table(table_path: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the images and class indices of a CSV file with `image` and `label` columns."""
    with open(table_path, encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    classes = sorted({row["label"] for row in rows})
    labels = torch.tensor([classes.index(row["label"]) for row in rows])
    return load_batch([Path(row["image"]) for row in rows]), labels


def main(train_table: str, test_table: str, target_accuracy: str, start_timestamp: str) -> None:
    torch.manual_seed(0)
    images, labels = load_table(train_table)
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=int(labels.max()) + 1)
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-3)
    seconds = time.time() - float(start_timestamp)
    test_images, test_labels = load_table(test_table)
    accuracies = []
    for _ in range(MAX_EPOCH_COUNT):
        start = time.time()
        network.train()
        for indices in torch.randperm(len(labels)).split(BATCH_SIZE):
            flipped = images[indices].flip([axis for axis in (2, 3) if torch.rand(1) < 0.5])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(flipped), labels[indices]).backward()
            optimizer.step()
        seconds += time.time() - start
        network.eval()
        with torch.inference_mode():
            predicted = torch.cat([network(batch).argmax(1) for batch in test_images.split(BATCH_SIZE)])
        accuracies.append(int((predicted == test_labels).sum()) / len(test_labels))
        if accuracies[-1] >= float(target_accuracy):
            break
    print(json.dumps({"seconds": seconds, "epochs": len(accuracies), "accuracy": max(accuracies)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
