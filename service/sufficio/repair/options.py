"""Choices that the command line offers. Naming them loads no numerical library."""

from enum import StrEnum

DEFAULT_EMBEDDER, DEFAULT_VQA_MODEL = "openai/clip-vit-base-patch32", "Salesforce/blip-vqa-base"
MAX_CLUSTERS = 32


class Selection(StrEnum):
    BAND = "band"
    MPS = "mps"
    BOTH = "both"
