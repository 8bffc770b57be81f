"""A plain torchmeta script. The lines marked `# sdkt` are all that one of our methods adds.

python examples/torchmeta_script.py DATA_ROOT --method sparse-dkt-shared
"""

import argparse
from itertools import islice

import torch
from torchvision.transforms import Compose, Resize, ToTensor

from sdkt_plugin import Episode, build_method, import_torchmeta  # sdkt

torchmeta = import_torchmeta()  # sdkt: `import torchmeta`, repaired for today's torch
WAYS = 5


def loader(options: argparse.Namespace, split: str) -> torch.utils.data.DataLoader:
    resize = Compose([Resize(28), ToTensor()])
    tasks = torchmeta.datasets.Omniglot(options.root, WAYS, meta_split=split, transform=resize)
    tasks = torchmeta.transforms.ClassSplitter(tasks, num_train_per_class=3, num_test_per_class=3)
    return torchmeta.utils.data.BatchMetaDataLoader(tasks, 2, num_workers=options.workers)


def main(options: argparse.Namespace) -> float:
    train, test = loader(options, "train"), loader(options, "test")
    classes, class_ids = len(train.dataset.dataset), {}  # sdkt: only feature-transfer needs these
    model = build_method(options.method, (1, 28, 28), WAYS, base_classes=classes)  # sdkt
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)

    for batch in islice(train, options.steps):
        optimiser.zero_grad()
        model.loss(Episode.from_torchmeta(batch, class_ids)).backward()  # sdkt
        optimiser.step()

    correct = []
    for task in map(Episode.from_torchmeta, islice(test, options.test_batches)):
        prediction = model.adapt(task.support_x, task.support_y).predict(task.query_x)  # sdkt
        correct.append(prediction.labels == task.query_y)
    return torch.cat(correct).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a torchmeta root with Omniglot in it")
    parser.add_argument("--method", default="sparse-dkt-shared")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--test-batches", type=int, default=50)
    parser.add_argument("--workers", type=int, default=2)
    print(f"accuracy {main(parser.parse_args()):.4f}")
