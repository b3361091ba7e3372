"""A small model's second graph, for the passes that want only logits."""

import numpy as np
import onnx
import pytest

from sufficio.audit.baselines import make_maskable
from sufficio.audit.probes import MapRequest, Probe
from sufficio.audit.settings import Baseline
from sufficio.bundle.reading import MODEL_FILE, open_bundle
from sufficio.runtime.logits_graph import logits_graph
from sufficio.runtime.onnx_backend import OnnxBackend


def test_it_has_fewer_nodes_and_the_same_logits(colours):
    bundle = open_bundle(colours)
    whole, logits = onnx.load(colours / MODEL_FILE), bundle.manifest.graph.logits
    cut = onnx.load_from_string(logits_graph(colours / MODEL_FILE, logits))
    assert len(cut.graph.node) < len(whole.graph.node) / 2
    assert [value.name for value in (*cut.graph.input, *cut.graph.output)] == [bundle.manifest.graph.input, logits]

    image = np.random.default_rng(0).random((3, *bundle.manifest.preprocessing.size), np.float32)
    backend = OnnxBackend(colours / MODEL_FILE, bundle.manifest, threads=1, logits_graph=cut.SerializeToString())
    maskable = make_maskable(image, Baseline.ZERO)
    ((alone,), (beside_a_map, mapped)) = (
        backend.run([(maskable, probe) for probe in probes])
        for probes in ([Probe()], [Probe(), Probe(map=MapRequest())])
    )
    assert (alone.map, beside_a_map.map, mapped.map.ndim) == (None, None, 2)
    assert alone.logits == pytest.approx(mapped.logits, abs=1e-5)


def test_it_keeps_what_a_branch_reads_from_outside(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> branching (float[2] x, bool flip) => (float[2] logits, float[2] extra) {
            negated = Neg(x)
            extra = Abs(x)
            logits = If(flip) <then_branch = a () => (float[2] y) { y = Identity(negated) },
                               else_branch = b () => (float[2] z) { z = Identity(x) }>
        }""")
    onnx.save(model, tmp_path / "m.onnx")
    cut = onnx.load_from_string(logits_graph(tmp_path / "m.onnx", "logits"))
    assert [node.op_type for node in cut.graph.node] == ["Neg", "If"]
