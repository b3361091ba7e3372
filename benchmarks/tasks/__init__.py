"""Small classifiers trained on real tasks, and what their MPS is worth."""
