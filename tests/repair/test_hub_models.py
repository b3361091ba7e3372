"""The label filter, the embedder and the generator."""

import json
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import skimage.data
import torch
import transformers
from PIL import Image
from torch import nn

from benchmarks.repair import tiny_diffusion
from sufficio import Auditor
from sufficio.offline.cache import MeasurementCache
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.embedder import HubEncoder
from sufficio.repair.encoding import Workspace
from sufficio.repair.generation import training
from sufficio.repair.generation.diffusion import DiffusionGenerator
from sufficio.repair.label_filter import LabelFilter
from sufficio.repair.sage import balanced_order, inverse_density_order
from sufficio.repair.sub_labels import find_sub_labels
from sufficio.studies.compute import ComputeOptions
from tests.support.biased import CLASSES, LEANING, SIDE, tinted_model
from tests.support.images import encode

BRIEFLY = ["--lora-steps", 6, "--lora-rank", 4, "--lora-rate", 0.01, "--batch", 8, "--sampling-steps", 2]
BRIEFLY += ["--training-images", 8, "--validation-images", 24, "--dtype", "float32"]


def leaning_network():
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    weight = torch.outer(torch.tensor([-0.5, 0.5]), torch.tensor(LEANING))
    values = (torch.eye(3)[..., None, None], torch.zeros(3), weight, -weight.sum(dim=1) / 2)
    model.load_state_dict(dict(zip(model.state_dict(), values, strict=True)))
    return model


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    tiny_diffusion.untrained(channels=24).save_pretrained(folder)
    return folder


def test_blip_disputes_a_wrong_label_and_not_a_right_one(tmp_path):
    Image.fromarray(skimage.data.chelsea()).save(tmp_path / "cat.png")
    examples = EmbeddedImages([tmp_path / "cat.png"] * 2, [b"cat"] * 2, np.array([0, 1]), np.zeros((2, 1)))
    workspace = Workspace(tmp_path, MeasurementCache(tmp_path / "cache"))
    blip = LabelFilter("Salesforce/blip-vqa-base", "Is this a {}?", ["cat", "cup_of_coffee"], ComputeOptions())
    assert blip.disputed(examples, np.array([1, 0]), workspace).tolist() == [False, True]


def test_disputed_rows_do_not_reach_the_refit(repair, rows, monkeypatch):
    """The filter's own answers are tested above. Here it disputes exactly the labels that were swapped."""
    rare = [row for row in rows if row["split"] == "train" and (row["label"], row["ground"]) == ("pale", "lush")]
    swapped = {row["file"] for row in rare[:8]}
    monkeypatch.setattr(LabelFilter, "__init__", lambda *_: None)
    monkeypatch.setattr(
        LabelFilter, "disputed", lambda _, shown, *__: np.array([str(f) in swapped for f in shown.files])
    )
    for label in CLASSES:
        data = [row | {"label": label} if row["file"] in swapped else row for row in rows]
        done = repair("mid", "--filter-labels", "--share", 1, data=data, output=label)
        assert done.figures["mid"]["disputed"] == 8
    assert Path("pale/head.safetensors").read_bytes() == Path("deep/head.safetensors").read_bytes()


def test_dinov2_puts_two_views_of_a_cat_nearer_than_a_cup():
    cat, dinov2 = skimage.data.chelsea(), HubEncoder("facebook/dinov2-small", ComputeOptions())
    first, second, cup = dinov2.encode(
        [dinov2.prepare(encode(each)) for each in (cat, cat[:, ::-1], skimage.data.coffee())]
    )
    assert np.linalg.norm(first - second) < np.linalg.norm(first - cup) / 2


def test_clip_finds_sub_labels_that_follow_the_groups(repair, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision = sizes | {"image_size": SIDE, "patch_size": 8}
    transformers.CLIPModel(transformers.CLIPConfig(text_config=sizes, vision_config=vision)).save_pretrained(
        tmp_path / "clip"
    )
    transformers.CLIPImageProcessor(size={"shortest_edge": SIDE}, crop_size=SIDE).save_pretrained(tmp_path / "clip")
    done = repair("sage", "--embedder", tmp_path / "clip", "--group-column", "ground")
    assert done.status == 0, done.err
    purity = done.figures["sage"]["purity"]["sub_labels"]
    assert purity["chance"] < 0.55 < 0.95 < purity["value"]
    assert done.err.index("Expected cost") < done.err.index("Embedding") < done.err.index("purity by group")
    assert "Give a folder made by" in repair("sage", "--embedder", tmp_path).err


def test_a_classifiers_backbone_gives_the_same_embeddings_at_every_load(tmp_path):
    """transformers would fill its missing pooler at random."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.DeiTForImageClassification(transformers.DeiTConfig(**sizes)).save_pretrained(tmp_path)
    transformers.DeiTImageProcessor().save_pretrained(tmp_path)
    first, second = (HubEncoder(str(tmp_path), ComputeOptions()) for _ in range(2))
    prepared = [first.prepare(encode(skimage.data.coffee()))]
    assert (first.identity, first.encode(prepared).tolist()) == (second.identity, second.encode(prepared).tolist())


def test_sub_labels_of_200_000_images_take_bounded_memory():
    rng = np.random.default_rng(0)
    kinds = rng.integers(6, size=200_000)
    vectors = (np.eye(24)[kinds] + rng.normal(0, 0.05, (len(kinds), 24))).astype(np.float32)
    tracemalloc.start()
    found = find_sub_labels([vectors], kinds % 2, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6
    assert len(set(zip(kinds.tolist(), found.merged(6)[found.of_rows].tolist(), strict=True))) == 6


def test_rare_sub_labels_are_generated_most_and_validation_is_even():
    classes, merged = np.repeat([0, 0, 1, 1], [89, 9, 19, 79]), np.array([0, 1, 1])
    order = inverse_density_order(classes, np.repeat([0, 1, 0, 2], [89, 9, 19, 79]), merged, 4000, seed=0)
    assert np.bincount(2 * order.classes + merged[order.sub_labels]) / 2000 == pytest.approx(
        [0.1, 0.9, 0.8, 0.2], abs=0.03
    )
    order = balanced_order(classes, merged, 400, seed=0)
    assert np.bincount(2 * order.classes + merged[order.sub_labels]).tolist() == [100] * 4
    assert set(order.sub_labels) == {0, 1, 2}


def test_the_estimate_alone_does_no_work(repair, pipeline, make_bundle, rows):
    numbered = [row | {"label": CLASSES.index(row["label"])} for row in rows]
    unnamed = repair("sage", "--generator", pipeline, "--estimate", bundle=make_bundle(tinted_model()), data=numbered)
    assert "the classes are numbers" in unnamed.err
    done = repair("sage", "--generator", pipeline, "--estimate", "--json", calibrate=True)
    assert [cost["seconds"] > 0 for cost in json.loads(done.out)["costs"]] == [True] * 4
    assert (done.status, done.figures, "Embedding" in done.err) == (0, None, False)
    assert "teach the generator for 3,000 steps" in done.err
    assert "generate 3,000 images of 32 px" in done.err
    assert "`none` needs no generator" in repair("sage", "--generator", pipeline / "unet").err


def test_teaching_resumes_from_its_checkpoint_with_the_same_result(repair, pipeline, monkeypatch):
    def made(cache):
        return {file.relative_to(cache): file.read_bytes() for file in Path(cache).glob("generator-*/**/*.*")}

    done = repair("sage", "--generator", pipeline, *BRIEFLY, "--cache", "unbroken")
    assert done.figures["sage"]["generated"] == {"training": 8, "validation": 24}, done.err
    assert "generated validation images" in [each["rows"] for each in done.figures["candidates"]]
    (checkpoint,) = Path("unbroken").glob("generator-*/checkpoint.safetensors")
    learnt = safetensors.torch.load_file(checkpoint)
    assert len(learnt["tokens"]) == done.figures["sage"]["sub_labels"]
    assert all(tensor.any() for name, tensor in learnt.items() if "lora_B" in name or name.endswith("exp_avg"))

    save, loss, steps = training.TrainingLoop._save, DiffusionGenerator.loss, []

    def stopping(self):
        save(self)
        if self.done == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training.TrainingLoop, "_save", stopping)
    assert "Stopped" in repair("sage", "--generator", pipeline, *BRIEFLY, "--cache", "broken").err
    monkeypatch.setattr(DiffusionGenerator, "loss", lambda *arguments: steps.append(arguments[2]) or loss(*arguments))
    repair("sage", "--generator", pipeline, *BRIEFLY, "--cache", "broken")
    assert len([prompts for prompts in steps if prompts[0] != "a photo"]) == 2
    assert made("broken") == made("unbroken")


def test_a_smaller_batch_more_steps_or_a_damaged_image_lose_no_work(repair, pipeline, monkeypatch):
    def run(*options):
        work.clear()
        assert repair("sage", "--generator", pipeline, *BRIEFLY, *options).figures
        return work["loss"], work["draw"]

    def counting(name):
        def counted(*arguments):
            prompts = arguments[2 if name == "loss" else 1]
            # The cost's estimate has prompts of its own.
            work[name] += len(prompts) * (prompts[0] != "a photo")
            return original(*arguments)

        original = getattr(DiffusionGenerator, name)
        monkeypatch.setattr(DiffusionGenerator, name, counted)

    work = Counter()
    counting("loss")
    counting("draw")
    assert run("--lora-steps", 2) == (2 * 8, 32)
    damaged = next(Path().glob(".sufficio-repair/generator-*/validation/*.png"))
    damaged.write_bytes(damaged.read_bytes()[:200])
    assert run("--lora-steps", 2, "--batch", 4) == (0, 1)
    assert run("--lora-steps", 3) == (8, 32)


def test_images_that_come_out_black_are_left_out(repair, pipeline, monkeypatch):
    """As Stable Diffusion's safety checker leaves those that it withholds."""
    draw = DiffusionGenerator.draw
    for black, outcome in ((2, {"training": 6, "validation": 18}), (5, None)):
        blanks = [Image.new("RGB", (32, 32))] * black
        monkeypatch.setattr(
            DiffusionGenerator, "draw", lambda *arguments, blanks=blanks: blanks + draw(*arguments)[len(blanks) :]
        )
        done = repair("sage", "--generator", pipeline, *BRIEFLY, "--lora-steps", 1, "--cache", f"cache-{black}")
        assert (done.figures and done.figures["sage"]["generated"]) == outcome
    assert "safety checker" in done.err


def test_a_tuned_model_is_exported_with_its_weights(repair, cli, pipeline, rows, monkeypatch):
    source = f"{__file__}:leaning_network"
    Path("labels.txt").write_text("\n".join(CLASSES))
    assert cli("export", source, "--size", SIDE, "--labels", "labels.txt", "-o", "old").status == 0
    tuning = ["--generator", pipeline, *BRIEFLY, "--fine-tune", source, "--fine-tune-rate", 0.02]
    # Otherwise the refit on real images, which is as good here, could be the one chosen.
    monkeypatch.setattr("sufficio.repair.describing.best", lambda candidates: candidates[-1])
    done = repair("sage", *tuning, "--group-column", "ground", "--force", bundle="old")
    assert done.figures["sage"]["fine_tuned"], done.err
    tuned, new = leaning_network(), Auditor.load("new", threads=1)
    tuned.load_state_dict(safetensors.torch.load_file("new/tuned.safetensors"))
    assert not torch.equal(tuned[0].weight, leaning_network()[0].weight)
    pixels = torch.tensor(np.array(Image.open(rows[0]["file"]))).permute(2, 0, 1)[None] / 255
    assert tuned[:-1](pixels)[0].tolist() == pytest.approx(new.audit(rows[0]["file"]).embedding, abs=1e-5)
    right = [new.predict(row["file"]).label == row["label"] for row in rows if row["split"] == "test"]
    assert done.figures["overall"]["after"]["value"] == np.mean(right)
    assert "does not give new's logits" in repair("sage", *tuning, bundle="new", output="newer").err
