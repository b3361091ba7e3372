"""Writes Keras models through tf2onnx, each with TensorFlow's Grad-CAM. Usage: from_keras.py NAME FOLDER."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

name, folder = sys.argv[1], Path(sys.argv[2])
pictures = np.load(folder.parent / "pictures.npy").astype(np.float32)
keras.utils.set_random_seed(0)
layers = keras.layers

pixels = keras.Input((224, 224, 3))
features = layers.Rescaling(1 / 255)(pixels)
if "mobilenetv2" in name:
    trunk = keras.applications.MobileNetV2((224, 224, 3), alpha=0.35, include_top=False, weights=None)
    for layer in trunk.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    # An untrained network needs the pictures' statistics, or its activations vanish.
    trunk(pictures / 255, training=True)
    if "stem" in name:
        trunk = keras.Model(trunk.input, trunk.get_layer("block_3_expand_relu").output)
    features = trunk(features)
    pooled = layers.GlobalAveragePooling2D()(features)
else:
    for width in (8, 16, 16, 32):
        features = layers.MaxPooling2D()(layers.Conv2D(width, 3, activation="relu")(features))
    pooled = layers.Flatten()(features)
logits = layers.Dense(5)(layers.Dense(32, activation="relu")(pooled))
model = keras.Model(pixels, layers.Softmax()(logits))

with tf.GradientTape() as tape:
    seen, scores = keras.Model(pixels, [features, logits])(tf.constant(pictures))
    best = tf.reduce_max(scores, axis=1)
maps = tf.reduce_sum(tf.reduce_mean(tape.gradient(best, seen), (1, 2), keepdims=True) * seen, axis=3)
np.savez(folder / "reference.npz", classes=np.argmax(scores, axis=1), maps=maps)

model.export(folder / "saved", verbose=False)
source = ["--saved-model", folder / "saved"]
if name.startswith("tflite"):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([picture[None]] for picture in pictures)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.as_dtype(name.rpartition("-")[2])
    (folder / "model.tflite").write_bytes(converter.convert())
    source = ["--tflite", folder / "model.tflite"]
subprocess.run([sys.executable, "-m", "tf2onnx.convert", *source, "--output", folder / "model.onnx"], check=True)
