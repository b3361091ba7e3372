"""A Stable Diffusion pipeline of the real classes, small enough to pretrain on generated shapes on a CPU."""

import string

import numpy as np
import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from torch.nn.functional import mse_loss
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from benchmarks.repair import shapes

WORDS = ["a", "photo", "of", *shapes.CLASSES, *shapes.PLACES]
BATCH, WIDTH, LATENTS = 32, 32, 8


def tokenizer():
    """It knows those words whole, and spells any other."""
    letters = string.ascii_lowercase + string.digits + ","
    pieces, merges = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters)], []
    for word in WORDS:
        piece = f"{word[-1]}</w>"
        for letter in reversed(word[:-1]):
            merges.append((letter, piece))
            pieces.append(piece := letter + piece)
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    return CLIPTokenizer(vocab=vocabulary, merges=list(dict.fromkeys(merges)), model_max_length=12)


def untrained(channels=48):
    torch.manual_seed(0)
    words = tokenizer()
    sizes = {"hidden_size": WIDTH, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    marks = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1, "max_position_embeddings": 12}
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    vae = AutoencoderKL(
        **blocks,
        block_out_channels=(8, 16, 32),
        latent_channels=LATENTS,
        norm_num_groups=4,
        sample_size=shapes.SIDE,
        mid_block_add_attention=False,
    )
    unet = UNet2DConditionModel(
        sample_size=shapes.SIDE // 4,
        in_channels=LATENTS,
        out_channels=LATENTS,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        block_out_channels=(channels * 2 // 3, channels),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=WIDTH,
        attention_head_dim=2,
    )
    scheduler = DDIMScheduler(
        beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction", clip_sample=False, steps_offset=1
    )
    text = CLIPTextModel(CLIPTextConfig(vocab_size=len(words), **sizes, **marks))
    return StableDiffusionPipeline(vae, text, words, unet, scheduler, None, None, requires_safety_checker=False)


def pretrained(folder, vae_steps=2400, unet_steps=2400):
    """Like a real generator, it has seen every shape in every place, and half its captions name the place."""
    if not folder.exists():
        pipeline, rng = untrained(), np.random.default_rng(99)
        kinds = rng.integers(2, size=(4000, 2))
        pixels = torch.tensor(np.array([shapes.draw(*kind, rng) for kind in kinds])).permute(0, 3, 1, 2) / 127.5 - 1
        _train_vae(pipeline.vae, pixels, vae_steps)
        captions = [
            f"a photo of {shapes.CLASSES[shape]}" + f", {shapes.PLACES[place]}" * (rng.random() < 0.5)
            if rng.random() < 0.9
            else ""
            for shape, place in kinds
        ]
        _train_unet(pipeline, pixels, captions, unet_steps)
        pipeline.save_pretrained(folder)
    return folder


def _descend(parameters, steps, rate, loss_of):
    optimiser = torch.optim.AdamW(parameters, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
    for step in range(steps):
        optimiser.zero_grad()
        (loss := loss_of()).backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.4f}", flush=True)


def _train_vae(vae, pixels, steps):
    def loss():
        batch = pixels[torch.randint(len(pixels), (BATCH // 4,))]
        posterior = vae.encode(batch).latent_dist
        # The mode, since noise in so small a model blurs away the corners that make a square.
        return mse_loss(vae.decode(posterior.mode()).sample, batch) + 1e-4 * posterior.mean.square().mean()

    _descend(vae.parameters(), steps, 0.004, loss)


def _train_unet(pipeline, pixels, captions, steps):
    with torch.no_grad():
        latents = torch.cat([pipeline.vae.encode(batch).latent_dist.mode() for batch in pixels.split(100)])
    pipeline.vae.register_to_config(scaling_factor=1 / latents.std().item())
    latents, scheduler = latents / latents.std(), pipeline.scheduler
    # At CLIP's own small start, the class's word is drowned before the denoiser learns to draw corners.
    torch.nn.init.normal_(pipeline.text_encoder.get_input_embeddings().weight)
    ids = pipeline.tokenizer(captions, padding="max_length", return_tensors="pt").input_ids

    def loss():
        rows = torch.randint(len(latents), (BATCH,))
        times, noise = torch.randint(1000, (BATCH,)), torch.randn_like(latents[rows])
        guess = pipeline.unet(
            scheduler.add_noise(latents[rows], noise, times), times, pipeline.text_encoder(ids[rows])[0]
        )
        return mse_loss(guess.sample, scheduler.get_velocity(latents[rows], noise, times))

    _descend([*pipeline.unet.parameters(), *pipeline.text_encoder.parameters()], steps, 0.003, loss)
