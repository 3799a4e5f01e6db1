import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.serving.cases import actor, simple_team
from tests.serving.test_provenance import STORED
from tf_marl.serving import export
from tf_marl.serving.inspection import unsafe_operations


def test_an_export_has_no_unsafe_operation_unless_its_saver_can_be_called(tmp_path):
    export(actor(simple_team()), tmp_path, act="sample")
    assert unsafe_operations(tmp_path) == unsafe_operations(STORED) == []
    model = saved_model_pb2.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    graph = model.meta_graphs[0]
    graph.signature_def["greedy"].outputs["a__action"].name = graph.saver_def.save_tensor_name
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    assert unsafe_operations(tmp_path) == ["MergeV2Checkpoints", "SaveV2"]


@pytest.mark.parametrize(
    ("use", "kind"),
    [
        (lambda file: tf.io.write_file(file, "x"), "WriteFile"),
        (lambda file: tf.io.read_file(file), "ReadFile"),
        (lambda file: tf.print("x", output_stream=f"file://{file}"), "PrintV2"),
        (lambda file: tf.raw_ops.SaveV2(prefix=file, tensor_names=["x"], shape_and_slices=[""], tensors=[1]), "SaveV2"),
        (lambda file: tf.numpy_function(np.abs, [1.0], tf.float32), "PyFunc"),
    ],
)
def test_an_operation_on_files_or_python_is_named_without_being_run(use, kind, tmp_path):
    def branch():
        use(str(tmp_path / "marker"))
        return 1.0

    root = tf.Module()
    root.call = tf.function(lambda x: tf.cond(x, branch, lambda: 0.0), [tf.TensorSpec([], tf.bool)], autograph=False)
    tf.saved_model.save(root, str(tmp_path / "model"))
    assert unsafe_operations(tmp_path / "model") == [kind]
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
