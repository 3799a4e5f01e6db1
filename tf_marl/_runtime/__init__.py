"""What touches the insides of TensorFlow, Keras and gin, the cache of compiled code, and memory limits."""
