"""Writes scikit-learn classifiers of 16×16 pixels through skl2onnx. Usage: from_sklearn.py NAME FOLDER."""

import sys
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

name, folder = sys.argv[1], Path(sys.argv[2])
pictures = np.load(folder.parent / "pictures.npy")
rows = pictures.reshape(-1, 16, 14, 16, 14, 3).mean((2, 4), dtype=np.float32).reshape(len(pictures), -1) / 255
if name.endswith("forest"):
    model = RandomForestClassifier(20, random_state=0).fit(rows, np.arange(len(rows)) % 3 * 10)
else:
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, np.resize(["bad", "good"], len(rows)))
(folder / "model.onnx").write_bytes(to_onnx(model, rows[:1]).SerializeToString())
