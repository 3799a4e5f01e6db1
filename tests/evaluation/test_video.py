import imageio.v2 as imageio
import numpy as np
import pytest

from tests.environments.scripted import Crew
from tests.evaluation.countdown import Countdown, random_policy
from tf_marl import UsageError, environments
from tf_marl.evaluation import record_video


def shade(time):
    return np.full([15, 21, 3], 40 * int(time), np.uint8)


class DrawnCountdown(Countdown):
    def render(self, state):
        return shade(state[0][0])


class DrawnCrew(Crew):
    def __init__(self, render_mode=None):
        super().__init__(length=3)
        self.render_mode = render_mode

    def render(self):
        return shade(self.time)


def shades(path):
    with imageio.get_reader(path) as frames:
        return [round(frame[..., :3].mean() / 40) for frame in frames]


@pytest.mark.parametrize(("make", "name"), [(DrawnCountdown, "-a $b.mp4"), (DrawnCrew, "new/film.GIF")])
def test_a_video_has_each_frame_of_one_episode(make, name, tmp_path):
    with environments.load(make, render=True) as env:
        record_video(random_policy(env), env, tmp_path / name)
    assert shades(tmp_path / name) == [0, 1, 2, 3]


def test_a_long_episode_is_cut(tmp_path):
    env = DrawnCountdown(lengths=(10**9,))
    record_video(random_policy(env), env, tmp_path / "film.gif", max_steps=2)
    assert shades(tmp_path / "film.gif") == [0, 1, 2]


@pytest.mark.parametrize(("name", "message"), [("film.gif", "draws no picture"), ("film.txt", "video format")])
def test_a_refusal_writes_nothing(name, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        record_video(random_policy(Countdown()), Countdown(), tmp_path / name)
    assert not list(tmp_path.iterdir())
