"""Social bias in a vision-language model (arXiv 2505.21106): key image tokens, rounds of questions, text bias."""
