"""Copies a run to MLflow or Weights & Biases.

`callback` starts one `sender` process for each tracker, which reads the run directory. So no client is imported into
the training process, and none can stop it or keep it waiting. Senders import no TensorFlow.
"""
