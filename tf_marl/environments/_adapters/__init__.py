"""PettingZoo and Gymnasium environments in the team layout.

A `Source` makes the user's environment, and a `Port` gives it one interface. `survey` finds its `Layout`. A `Host`
steps copies of it into shared arrays, in this process or in `Workers`, and `Adapted` presents those arrays.

Only `_adapted` and `_load` import TensorFlow. The other modules also run in workers, and must not.
"""
