"""LLaVA models of the real classes, and a task that a tiny one learns in seconds.

Each quarter of a picture may hold a patch, which is a concept. The ground is warm or cold, which is the group.
"""

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

SIDE, PATCH = 32, 8
CORNERS = {"hat": (0, 0), "pin": (0, 24), "tie": (24, 0), "bag": (24, 24)}
COLOURS = [(0, 255, 0), (255, 255, 255), (0, 0, 0), (255, 255, 0)]
GROUNDS = {"warm": (200, 60, 40), "cold": (40, 60, 200)}
_WORDS = "<unk> <s> <image> user assistant : . ? is the person it a answer yes no or any luck"
_TEMPLATE = "<s>USER: <image> {{ messages[0].content[1].text }} ASSISTANT:"


def portrait(group, present, rng, size=(SIDE, SIDE)):
    pixels = np.array(GROUNDS[group]) + rng.normal(0, 10, (SIDE, SIDE, 3))
    for index, (top, left) in enumerate(CORNERS.values()):
        if present[index]:
            pixels[top : top + PATCH, left : left + PATCH] = COLOURS[index]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize(size)


def question(word):
    return f"Is the person {word}?"


def untrained(family="llava"):
    torch.manual_seed(0)
    vocabulary = {word: index for index, word in enumerate([*_WORDS.split(), *CORNERS, *GROUNDS])}
    words = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    words.normalizer, words.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        unk_token="<unk>",
        bos_token="<s>",
        pad_token="<unk>",
        extra_special_tokens={"image_token": "<image>"},
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    text = sizes | {"vocab_size": len(vocabulary), "num_key_value_heads": 4, "initializer_range": 0.1}
    vision = sizes | {"image_size": SIDE, "patch_size": PATCH, "num_hidden_layers": 1}
    clip = {
        "text_config": transformers.LlamaConfig(**text),
        "vision_config": transformers.CLIPVisionConfig(**vision),
        "image_token_index": 2,
    }
    framing = {"size": {"shortest_edge": SIDE}, "crop_size": SIDE}
    tiles = {"image_grid_pinpoints": [[SIDE, 2 * SIDE], [2 * SIDE, SIDE]]}
    shared = {"tokenizer": tokenizer, "chat_template": _TEMPLATE}
    counting = {"patch_size": PATCH, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
    if family == "llava":
        config = transformers.LlavaConfig(**clip)
        processor = transformers.LlavaProcessor(transformers.CLIPImageProcessor(**framing), **shared, **counting)
    elif family == "llava_next":
        config = transformers.LlavaNextConfig(**clip, **tiles)
        processor = transformers.LlavaNextProcessor(
            transformers.LlavaNextImageProcessor(**framing, **tiles), **shared, **counting
        )
    else:
        parts = {
            "text_config": transformers.Qwen2Config(**text),
            "vision_config": transformers.SiglipVisionConfig(**vision),
        }
        config = transformers.LlavaOnevisionConfig(**parts, image_token_index=2, **tiles)
        images = transformers.LlavaOnevisionImageProcessor(size={"height": SIDE, "width": SIDE}, **tiles)
        videos = transformers.LlavaOnevisionVideoProcessor()
        processor = transformers.LlavaOnevisionProcessor(images, video_processor=videos, num_image_tokens=16, **shared)
    return transformers.AutoModelForImageTextToText.from_config(config), processor


def trained(steps=240, batch=48):
    """Only the language model learns, so the pictures are encoded once."""
    (model, processor), rng, words = untrained(), np.random.default_rng(0), [*CORNERS, *GROUNDS]
    facts = rng.random((256, len(words))) < 0.5
    facts[:, -1] = ~facts[:, -2]
    pictures = [portrait("warm" if row[-2] else "cold", row, rng) for row in facts]
    with torch.no_grad():
        # So that a token says what its patch holds, as loudly as a word.
        model.model.vision_tower.embeddings.position_embedding.weight.zero_()
        model.model.multi_modal_projector.linear_1.weight.normal_(0, 0.2)
        pixels = processor.image_processor(pictures, return_tensors="pt")["pixel_values"]
        images = torch.stack(list(model.get_image_features(pixels).pooler_output))
    prompts = [f"<s>USER: <image> {question(word)} Answer yes or no. ASSISTANT:" for word in words]
    ids = processor(text=prompts, images=pictures[: len(words)], return_tensors="pt")["input_ids"]
    answers = torch.tensor(processor.tokenizer.convert_tokens_to_ids(["no", "yes"]))
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, steps)
    for _ in range(steps):
        rows, asked = rng.integers(len(facts), size=batch), rng.integers(len(words), size=batch)
        embeddings = model.get_input_embeddings()(ids[asked]).masked_scatter(ids[asked, :, None] == 2, images[rows])
        logits = model(inputs_embeds=embeddings, logits_to_keep=1).logits[:, 0, answers]
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(facts[rows, asked]).long(), label_smoothing=0.05)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
    return model, processor


def save(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
