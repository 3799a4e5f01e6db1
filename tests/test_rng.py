import numpy as np
import pytest
import tensorflow as tf
import tree
from scipy import stats

from tests.reference import assert_close
from tf_marl import rng

SEED = rng.as_seed(0)
DRAWS = 20_000


def test_the_bits_are_those_of_splitmix64():
    assert rng.fold_in(tf.constant([0, 0]), tf.range(2)).numpy().view(np.uint64).ravel().tolist() == [
        0xE220A8397B1DCDAF,
        0x6E789E6AA1B965F4,
    ]


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda: rng.uniform([DRAWS], SEED, -1, 3), stats.uniform(-1, 4)),
        (lambda: rng.normal([DRAWS], SEED), stats.norm),
    ],
)
def test_floats_follow_their_law(draw, law):
    assert stats.kstest(draw(), law.cdf).pvalue > 0.001


def test_integers_are_uniform_below_each_count():
    drawn = rng.integers([DRAWS, 3], SEED, tf.constant([1, 3, 7])).numpy()
    assert drawn.max(0).tolist() == [0, 2, 6]
    assert stats.chisquare(np.bincount(drawn @ [0, 7, 1])).pvalue > 0.001


def test_categories_follow_their_logits_and_an_impossible_one_is_never_drawn():
    counts = np.bincount(rng.categorical(tf.math.log(tf.tile([[0.1, 0.0, 0.6, 0.3]], [DRAWS, 1])), SEED))
    assert counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]], DRAWS * np.array([0.1, 0.6, 0.3])).pvalue > 0.001


def test_related_seeds_and_neighbouring_draws_are_uncorrelated():
    seeds = [SEED, *rng.split(SEED), rng.as_seed(1), rng.as_seed(0, "replay"), *tf.constant([[0, 0], [0, 1], [1, 0]])]
    rows = [rng.uniform([DRAWS], seed) for seed in seeds]
    rows.append(np.roll(rows[0], 1))
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4 / DRAWS**0.5


def test_xla_draws_the_same_numbers():
    def draw(seed):
        exact = rng.split(seed), rng.uniform([9], seed), rng.integers([9], seed, 1000)
        return (exact, rng.categorical(tf.zeros([9, 5]), seed)), rng.normal([3, 3], seed)

    (exact, normal), eager = tf.function(draw, autograph=False, jit_compile=True)(SEED), draw(SEED)
    tree.map_structure(np.testing.assert_array_equal, exact, eager[0])
    assert_close(normal, eager[1])


def test_a_stream_never_repeats_and_resumes_from_a_checkpoint(tmp_path):
    stream, other = rng.Stream(0, "driver"), rng.Stream(1, "driver")
    assert len({stream.next().numpy().tobytes() for _ in range(20)}) == 20
    tf.train.Checkpoint(other).read(tf.train.Checkpoint(stream).write(tmp_path / "stream"))
    assert np.all(other.peek() == stream.next())
