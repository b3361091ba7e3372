"""`sufficio study compare` on ResNet-18, ResNet-50 and ViT-B/16, for figures to set beside the MPS paper's."""

import json

from benchmarks.common import DATA, WORK, bundle, publish, sufficio

PHOTOS, VARIED = 200, 10


def main():
    bundles = [bundle(name) for name in ("resnet18", "resnet50", "vit-b16")]
    data = ["--data", DATA / "photos" / "test", "--limit", PHOTOS, "--sensitivity", VARIED]
    options = ["--threads", 1, "--cache", WORK / "compare.cache", "--json", "-o", WORK / "three-models.html"]
    publish("three-models", json.loads(sufficio("study", "compare", *bundles, *data, *options)))


if __name__ == "__main__":
    main()
