"""Plays a pool of EnvPool, which is a Gymnasium vector environment but for its seeds."""

from typing import Any

from tf_marl._errors import UsageError
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.base import Frame
from tf_marl.environments.apis.vector import VectorApi

_DEFAULT_SEED = 42


def is_env_pool(env: Any) -> bool:
    return any(kind.__name__ == "EnvPoolMixin" for kind in type(env.unwrapped).__mro__)


class EnvPoolApi(VectorApi):
    """Makes the pool anew for each seed, since a pool takes one only when it is made."""

    def __init__(self, env: Any, adapter: Adapter, resets_alone: bool) -> None:
        config = env.unwrapped.spec.config
        if config.batch_size != config.num_envs or config.max_num_players != 1:
            raise UsageError(
                "An EnvPool must step all its copies together, with one player in each. Leave out its `batch_size` "
                "and `max_num_players`. `num_envs` is the number of its copies."
            )
        super().__init__(env, adapter, resets_alone)
        if config.seed != _DEFAULT_SEED or len(config.env_seed):
            self.note("pool seed", "The pool's own seed is replaced by the run's. Give yours as `--seed`.")

    def _reset(self, seed: int | None) -> list[Frame]:
        if seed is not None:
            old, holder = self.env.unwrapped, self
            while holder.env is not old:
                holder = holder.env
            holder.env = type(old)(type(old.spec)(old.spec.config._replace(seed=seed, env_seed=[])))
            # `envpool.make` sets these afterwards.
            vars(holder.env).update({name: x for name, x in vars(old).items() if name.startswith("_render")})
            old.close()
        return super()._reset(None)
