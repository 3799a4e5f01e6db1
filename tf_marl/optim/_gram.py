"""Small, exact solvers on the Gram matrix of the tasks' gradients.

They are loops of rank-one updates in float64. Their graphs do not depend on the number of tasks, and they need about
one turn for each task.
"""

import tensorflow as tf

_RIDGE = 1e-8  # Keeps the matrix invertible when gradients are parallel or opposed.
_NEGLIGIBLE = 1e-20  # Of the largest squared length. A gradient below that is lost in rounding, and counts as zero.
_TOLERANCE = 1e-9
_BLOCK = 4096  # Columns at a time.


def products(gradients: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the positive definite Gram matrix, and which gradients are active, that is, not zero.

    The shortest active gradient is the unit of length. Each inactive one becomes a unit vector at right angles to
    all the others.
    """
    gram = _in_float64(gradients)
    squares = tf.linalg.diag_part(gram)
    active = squares > _NEGLIGIBLE * tf.reduce_max(squares)
    unit = tf.reduce_min(tf.where(active, squares, tf.float64.max))
    identity = tf.eye(gram.shape[0], dtype=tf.float64)
    return tf.where(active & active[:, None], gram / unit * (1 + _RIDGE * identity), identity), active


def length(weights: tf.Tensor, gram: tf.Tensor) -> tf.Tensor:
    """Returns the length of the weighted sum of the gradients."""
    return tf.sqrt(tf.reduce_sum(weights * gram * weights[:, None]))


def solve(gram: tf.Tensor, right_side: tf.Tensor) -> tf.Tensor:
    """Solves `gram` x = `right_side` for x."""
    _, table = tf.while_loop(
        lambda index, _: index < gram.shape[0],
        lambda index, table: (index + 1, _exchange(table, index)),
        (0, tf.concat([gram, right_side[:, None]], axis=1)),
    )
    return table[:, -1]


def bargain(gram: tf.Tensor) -> tf.Tensor:
    """Returns the w > 0 for which `gram` w = 1 / w, which minimises wᵀ `gram` w / 2 − Σ log w.

    That function is self-concordant, so Newton's steps, damped by their decrement, stay positive and converge.
    """
    identity = tf.eye(gram.shape[0], dtype=gram.dtype)

    def newton(_: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # In units of the present weights, which keeps the matrix well conditioned.
        scaled = weights * gram * weights[:, None]
        slope = tf.reduce_sum(scaled, axis=1) - 1
        step = solve(scaled + identity, slope)
        decrement = tf.sqrt(tf.abs(tf.reduce_sum(step * slope)))
        return decrement > 1e-4, weights * (1 - step / (1 + decrement))

    start = True, tf.math.rsqrt(tf.linalg.diag_part(gram))
    return tf.while_loop(lambda unfinished, _: unfinished, newton, start, maximum_iterations=100)[1]


def minimise_on_simplex(gram: tf.Tensor, active: tf.Tensor, cost: tf.Tensor) -> tf.Tensor:
    """Returns the weights w ≥ 0 on the active gradients, with sum 1, that minimise `cost` · w + `length(w, gram)`.

    An active-set method, after Wolfe (1976). Each turn finds the best weights on the current support, without regard
    to sign. If all are positive, it takes them and adds the task that promises most. Otherwise it moves towards them
    until a weight reaches zero, and drops that task.
    """
    tasks = gram.shape[0]
    lengths = tf.sqrt(tf.linalg.diag_part(gram))
    # Adding 1 to every product adds a constant on the simplex, and keeps the pivots of opposed gradients large.
    sides = tf.stack([tf.ones_like(cost), cost], axis=1)
    table = tf.concat([gram + 1, sides], axis=1)

    def turn(_: tf.Tensor, task: tf.Tensor, table: tf.Tensor, support: tf.Tensor, weights: tf.Tensor) -> tuple:
        table, support = _exchange(table, task), tf.not_equal(support, tf.equal(tf.range(tasks), task))
        # With Q the support's part of the matrix, these are the entries of sidesᵀ Q⁻¹ sides.
        solved = tf.where(support[:, None], table[:, tasks:], 0)
        sums = tf.reduce_sum(sides[:, :, None] * solved[:, None], axis=0)
        ones, mixed, costs = sums[0, 0], sums[0, 1], sums[1, 1]
        # Without slack there is no minimum on this support, and the floor puts the goal far away downhill.
        slack = tf.maximum(1 - costs + mixed**2 / ones, 1e-60)
        reach = tf.sqrt(tf.maximum(1 / ones - 1, 0) / slack)
        # On the support, these are the best weights. Off it, they are the gain from letting a task in.
        goal = (1 + reach * mixed) / ones * table[:, tasks] - reach * table[:, tasks + 1]
        room = tf.where(support & (goal < 0), weights / (weights - goal), 1)
        step = tf.reduce_min(room)
        weights = tf.where(support, tf.maximum(weights + step * (goal - weights), 0), 0)
        urgency = tf.where(step < 1, 1 / (room + 1e-300), tf.where(active & ~support, goal / lengths, 0))
        return tf.reduce_max(urgency) > _TOLERANCE, tf.argmax(urgency, output_type=tf.int32), table, support, weights

    shortest = tf.argmin(tf.where(active, lengths, tf.float64.max), output_type=tf.int32)
    start = True, shortest, table, tf.zeros([tasks], tf.bool), tf.zeros_like(cost)
    *_, weights = tf.while_loop(lambda unfinished, *_: unfinished, turn, start, maximum_iterations=4 * tasks)
    return weights / tf.reduce_sum(weights)


def _in_float64(gradients: tf.Tensor) -> tf.Tensor:
    """Returns the gradients' Gram matrix, computed in float64.

    In float32 the squares can overflow, and the angle between nearly opposed gradients is lost. It works block by
    block, since a float64 copy of all gradients would triple the memory of an update.
    """
    tasks, size = gradients.shape
    width = min(size, _BLOCK)

    def add_block(done: tf.Tensor, gram: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        start = tf.minimum(done, size - width)  # The last block overlaps the one before.
        block = tf.where(start + tf.range(width) >= done, tf.slice(gradients, [0, start], [tasks, width]), 0)
        rows = tf.cast(block, tf.float64)
        return done + width, gram + tf.matmul(rows, rows, transpose_b=True)

    return tf.while_loop(lambda done, _: done < size, add_block, (0, tf.zeros([tasks, tasks], tf.float64)))[1]


def _exchange(table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Takes a step of Gauss-Jordan elimination on the diagonal entry `index`. A second step there undoes it."""
    row, column = tf.gather(table, index), tf.gather(table, index, axis=1)[:, None]
    in_row, in_column = tf.equal(tf.range(table.shape[0]), index)[:, None], tf.equal(tf.range(table.shape[1]), index)
    scaled = tf.where(in_column, tf.ones_like(row), row) / tf.gather(row, index)
    return tf.where(in_row, scaled, tf.where(in_column, tf.zeros_like(table), table) - column * scaled)
