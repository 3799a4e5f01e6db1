"""Counting XLA's compilations, which can recur while `tf.function` reports a single trace."""

import tempfile
from pathlib import Path

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2


def compilations(function):
    """How often XLA generates code while `function` runs, according to TensorFlow's profiler."""
    options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=1, device_tracer_level=0)
    with tempfile.TemporaryDirectory() as directory:
        with tf.profiler.experimental.Profile(directory, options):
            function()
        trace = xplane_pb2.XSpace.FromString(next(Path(directory).rglob("*.xplane.pb")).read_bytes())
    return sum(
        plane.event_metadata[event.metadata_id].name.endswith("Compiler::RunBackend")
        for plane in trace.planes
        for line in plane.lines
        for event in line.events
    )
