"""Fine-tunes the torch model that a bundle came from, and exports it as a bundle of the same kind."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from sufficio.bundle.reading import PARSER_FILE, TUNED_FILE, Bundle, open_bundle
from sufficio.bundle.writing import write_manifest
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import read_image_file
from sufficio.offline.cache import key_of
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.encoding import BundleEncoder, Workspace, logits_differ
from sufficio.repair.generation.settings import FineTuneOptions
from sufficio.repair.generation.training import TrainingLoop
from sufficio.repair.refit import balancing
from sufficio.studies.compute import ComputeOptions
from sufficio.studies.hub import place
from sufficio_export.exporting import export
from sufficio_export.options import ExportOptions, PreprocessingOptions
from sufficio_export.sources import load_classifier
from sufficio_export.sources.torch_onnx import ScoresOnly, module_to_onnx

BATCH = 32


class FineTuner:
    def __init__(
        self, tuning: FineTuneOptions, encoder: BundleEncoder, sample: Sequence[Path], compute: ComputeOptions
    ) -> None:
        """Checks on the sample that the source is the bundle's own model."""
        self.tuning, self._encoder, self._placement = tuning, encoder, place(compute)
        steps = encoder.bundle.manifest.preprocessing
        self._preprocessing = PreprocessingOptions(steps.size, mean=steps.mean, std=steps.std)
        self._module = load_classifier(tuning.source, ExportOptions(self._preprocessing, tuning.checkpoint)).module
        if self._module is None:
            raise InvalidInputError(
                f"{tuning.source} cannot be trained; --fine-tune takes timm:, hf: or MODULE:FACTORY"
            )
        self._model = ScoresOnly(self._module).to(self._placement.device).eval()
        expected = encoder.head.logits(encoder.encode([encoder.prepare(read_image_file(file)) for file in sample]))
        with torch.no_grad():
            given = self.logits(sample).cpu().numpy()
        # A bundle in int8 is too far off, and cannot be tuned.
        if given.shape != expected.shape or logits_differ(given, expected):
            raise InvalidInputError(
                f"{tuning.source} does not give {encoder.bundle.name}'s logits; give the source and the --checkpoint "
                "that it was exported from, in fp32"
            )

    def logits(self, files: Sequence[Path]) -> torch.Tensor:
        tensors = np.stack([self._encoder.prepare(read_image_file(file)) for file in files])
        logits: torch.Tensor = self._model(torch.from_numpy(tensors).to(self._placement.device))
        return logits.float().reshape(len(files), -1)

    def steps(self, images: int) -> int:
        return self.tuning.epochs * -(-images // BATCH)

    def tune(self, examples: EmbeddedImages, seed: int, workspace: Workspace) -> Bundle:
        """Fine-tunes on the examples, with classes drawn equally, and returns the tuned model's bundle.

        The model stays in evaluation mode, so its normalisation statistics hold.
        """
        old, weights = self._encoder.bundle, balancing(examples.classes)
        rows = hashlib.sha256(b"".join(examples.hashes) + examples.classes.tobytes()).digest()
        key = key_of(old.version, rows, self.tuning.epochs, self.tuning.learning_rate, seed, self._placement.precision)
        folder = workspace.folder / f"tuned-{key.hex()[:16]}"
        offsets = torch.tensor(self._encoder.head.rule.offsets(self._encoder.head.classes)).float()

        def loss_of(rng: np.random.Generator) -> torch.Tensor:
            drawn = rng.choice(len(examples), BATCH, p=weights)
            logits = self.logits([examples.files[row] for row in drawn]).cpu()
            scores = torch.nn.functional.pad(logits, (len(offsets) - logits.shape[1], 0)) + offsets
            return torch.nn.functional.cross_entropy(scores, torch.from_numpy(examples.classes[drawn]))

        parameters = dict(self._module.requires_grad_().named_parameters())
        optimiser = torch.optim.AdamW(parameters.values(), self.tuning.learning_rate)
        training = TrainingLoop(folder / "checkpoint.safetensors", parameters, optimiser, self._placement)
        training.run(self.steps(len(examples)), seed, loss_of, "Fine-tuning")
        return self._export(folder / "bundle")

    def _export(self, folder: Path) -> Bundle:
        old, file = self._encoder.bundle, folder.with_suffix(".onnx")
        manifest, steps = old.manifest, old.manifest.preprocessing
        graph, _ = module_to_onnx(self._module, (steps.channels, *steps.size))
        file.write_bytes(graph.SerializeToString())
        is_black_box = manifest.graph.grad_cam is None
        options = ExportOptions(
            self._preprocessing, labels=manifest.labels, black_box=is_black_box, proxy=bool(manifest.proxy)
        )
        # An export over a manifest keeps its search version, and makes that version's proxy.
        folder.mkdir(exist_ok=True)
        write_manifest(folder, manifest)
        made = export(str(file), folder, options).manifest
        file.unlink()
        write_manifest(
            folder, manifest.model_copy(update={"graph": made.graph, "proxy": made.proxy, "precision": "fp32"})
        )
        if manifest.regions.parser:
            shutil.copyfile(old.folder / PARSER_FILE, folder / PARSER_FILE)
        weights = {name: tensor.contiguous().clone() for name, tensor in self._module.state_dict().items()}
        (folder / TUNED_FILE).write_bytes(safetensors.torch.save(weights))
        return open_bundle(folder)
