import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated

import tf_marl
from tests.serving.cases import SUFFIXES
from tests.serving.test_export import Counter
from tf_marl import UsageError
from tf_marl.policies import GreedyPolicy
from tf_marl.serving import export, load, provenance, update_provenance

STORED = Path(__file__).parents[1] / "stored/format_2/happo/policy"


def read_without_tf_marl(path):
    if path.suffix == ".onnx":
        return {x.key: x.value for x in onnx.load(path).metadata_props}["tf_marl"]
    if path.suffix == ".tflite":
        model = schema_py_generated.ModelT.InitFromPackedBuf(path.read_bytes())
        return {x.name: model.buffers[x.buffer].data for x in model.metadata}[b"tf_marl"].tobytes()
    return (path / "assets.extra/provenance.json").read_text()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_records_where_it_came_from(suffix, tmp_path):
    path = tmp_path / f"policy{suffix}"
    export(Counter(), path, provenance={"run": "é", "env_steps": np.int64(7), "note": [float("nan")], "act": "sample"})
    wanted = {"run": "é", "env_steps": 7, "act": "greedy", "score": None, "note": [None]}
    assert (
        provenance(path) == json.loads(read_without_tf_marl(path)) == wanted | {"tf_marl_version": tf_marl.__version__}
    )


def test_the_weights_in_a_litert_file_stay_aligned(tmp_path):
    export(Counter(), tmp_path / "policy.tflite")
    content = np.fromfile(tmp_path / "policy.tflite", np.uint8)
    buffers = schema_py_generated.ModelT.InitFromPackedBuf(content).buffers
    assert {(x.data.ctypes.data - content.ctypes.data) % 16 for x in buffers if x.data is not None} == {0}


def test_a_score_can_be_added_later_but_the_action_mode_cannot_change(tmp_path):
    export(Counter(), tmp_path, provenance={"run": "first"})
    update_provenance(tmp_path, {"score": 1.5})
    with pytest.raises(UsageError, match="export it again"):
        update_provenance(tmp_path, {"act": "sample"})
    with pytest.raises(UsageError, match="only what JSON does"):
        update_provenance(tmp_path, {"score": object()})
    assert [provenance(tmp_path)[key] for key in ("run", "score", "act")] == ["first", 1.5, "greedy"]


def test_an_export_that_records_nothing_is_greedy_and_anything_else_is_refused():
    assert provenance(STORED) == dict.fromkeys(["tf_marl_version", "run", "env_steps", "score"]) | {"act": "greedy"}
    assert type(load(STORED)) is GreedyPolicy
    for path in STORED.parent, STORED / "saved_model.pb":
        with pytest.raises(UsageError, match="is not an export"):
            provenance(path)
