"""Fills a folder with a bundle that differs from another only in its head."""

import shutil
from pathlib import Path

import safetensors.numpy

from sufficio.bundle.backgrounds import write_backgrounds
from sufficio.bundle.reading import HEAD_FILE, MODEL_FILE, PARSER_FILE, PROXY_FILE, TUNED_FILE, Bundle, open_bundle
from sufficio.bundle.writing import write_manifest
from sufficio.repair.head import LinearHead, write_head

HEAD_FORMAT_VERSION = 1


def copy_with_head(source: Bundle, head: LinearHead, folder: Path) -> Bundle:
    """Copies a bundle with another head. References are left behind, since they describe the old model."""
    manifest = source.manifest
    written = write_head(source.folder / MODEL_FILE, folder / MODEL_FILE, manifest, head)
    if manifest.proxy:
        write_head(source.folder / PROXY_FILE, folder / PROXY_FILE, manifest, head)
    for name in (PARSER_FILE, TUNED_FILE):
        if (source.folder / name).is_file():
            shutil.copyfile(source.folder / name, folder / name)
    if source.backgrounds:
        write_backgrounds(folder, manifest, source.backgrounds)
    write_manifest(folder, manifest.model_copy(update={"graph": manifest.graph.model_copy(update={"head": written})}))
    tensors = {"weight": head.weight.copy(order="C"), "bias": head.bias}
    (folder / HEAD_FILE).write_bytes(safetensors.numpy.save(tensors, {"format_version": str(HEAD_FORMAT_VERSION)}))
    copy = open_bundle(folder)
    if early_layers := source.read_early_layers():
        copy.early_layers_file.write_bytes(early_layers)
    return copy
