"""A team's networks, from the team layout to outputs."""

import contextlib
import dataclasses
import functools
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, get_args

import tensorflow as tf
import tree

from tf_marl import rng, specs
from tf_marl._errors import UsageError, require_choice
from tf_marl._runtime.module import Module
from tf_marl._runtime.tf_internals import merge_renaming
from tf_marl.distributions import ActionSpace
from tf_marl.nest_utils import Nest, path_name
from tf_marl.networks._across import Across
from tf_marl.networks._architecture import Architecture
from tf_marl.networks._borrowed import BorrowedEncoder
from tf_marl.networks._encoder import ObservationEncoder, noise_levels
from tf_marl.networks._inputs import Inputs, MemoryInputs
from tf_marl.networks._model_spec import ModelSpec
from tf_marl.networks.features import CENTRAL, Features, View, central_name, features, repeated
from tf_marl.networks.network import Network
from tf_marl.networks.stacked import StackedModel
from tf_marl.ops.arrays import dims
from tf_marl.teams import Group, Team, acts
from tf_marl.trajectories import StepType


class TeamNetworks(Module):
    """A network for each group, or one for the team.

    Args:
      team: Whose observations they read.
      architecture: How to build them.
      outputs: The number of outputs, for all or by group.
      view: `"local"` gives each agent its own observation. `"state"` gives one network, named `"team"`, the global
        state, or else everyone's observations. `"agent"` gives each agent both.
      extra: The number of inputs that are passed with each call, such as a critic's actions.
      constants: The number of further outputs that are plain weights, for all or by group.
      output_gain: The scale at which the last layer starts.
      ensemble: In the `"state"` view, the number of independent networks, which take the place of agents.
      seed: Seeds the initial weights.

    Attributes:
      team: As given.
      view: As given.
      architecture: As given.
      memory: The architecture's `Memory`, or `None`.
    """

    # A target's way to copy its source's weights.
    _catch_up: Callable[[], None] | None = None

    def __init__(
        self,
        team: Team,
        architecture: Architecture,
        outputs: int | Mapping[str, int],
        *,
        view: View = "local",
        extra: int = 0,
        constants: int | Mapping[str, int] = 0,
        output_gain: float = 1.0,
        ensemble: int = 1,
        seed: int | tf.Tensor = 0,
        # Whether each group's last outputs stand for its choices, of which some may pick entities.
        _choices_last: bool = False,
        # The actors, whose image encoders a central critic is to use and train. It then reads no global state.
        _encoders_of: "TeamNetworks | None" = None,
    ) -> None:
        super().__init__()
        require_choice("view", view, get_args(View))
        borrowed = _encoders_of._share_image_encoders() if _encoders_of else {}
        team = dataclasses.replace(team, state=None) if borrowed else team
        self.team, self.view, self.memory = team, view, architecture.memory
        self._ensemble, self.architecture = ensemble, architecture
        if view == "state":
            architecture = dataclasses.replace(architecture, share_weights=False, across=None)
        examples = self._features(tree.map_structure(noise_levels, team.time_step_spec().observation))

        @functools.cache
        def encoder(name: str) -> ObservationEncoder:
            agents = ensemble if view == "state" else team.groups[name].size
            apart = () if view == "state" else team.groups[name]._origins
            return ObservationEncoder(name, architecture, examples[name], agents, len(team.tasks), apart, borrowed)

        networks, across = {}, None
        with seeded_initializers(seed):
            if architecture.across:
                actions = max(ActionSpace(group.action).encoded_size for group in team.groups.values())
                width = max(encoder(name).width for name in examples)
                across = Across(architecture.across, len(team.agents), width, actions)
            for name in examples:
                size, constant = (x[name] if isinstance(x, Mapping) else x for x in (outputs, constants))
                spec = ModelSpec(extra, size, len(team.tasks), output_gain)
                picks = _picks(team.groups[name], size) if _choices_last else {}
                networks[name] = Network(encoder(name), across, architecture.model, spec, constant, picks)
        self._set_networks(networks, across)

    def __getitem__(self, name: str) -> Network:
        """Returns one network.

        It has `trainable_variables`, and is called as `network(inputs[name], extra, training)`.
        """
        return self._networks[name]

    def items(self) -> list[tuple[str, Network]]:
        """Returns each network with its name: a group's, or `"team"`."""
        return list(self._networks.items())

    @property
    def state_spec(self) -> Nest:
        """The memory's state for each network, or `()` if there is none."""
        if not self.memory:
            return ()
        return {name: tf.TensorSpec([network.agents, self.memory.state_size]) for name, network in self.items()}

    def inputs(self, step_type: tf.Tensor, observation: Nest, state: Nest = ()) -> dict[str, Inputs]:
        """Prepares `[B, T]` frames. `state` is the memory's before each frame; by default it starts from zeros."""
        prepared, outer = {}, dims(step_type)
        for name, seen in self._features(observation).items():
            network, fields = self[name], observation["groups"][name] if self.view != "state" else {}
            inputs = network.encoder.prepare(seen, outer, observation.get("task_id"))
            if self.memory:
                everyone = tf.ones([*outer, network.agents], tf.bool)
                first = everyone & tf.equal(step_type, StepType.FIRST)[:, :, None]
                before = state[name] if state else specs.zeros(self.state_spec[name], outer)
                recall = MemoryInputs(before, first, fields.get("alive", everyone), fields.get("acting", ()))
                if state and self.team.takes_turns and step_type.shape[1] != 1:
                    follows_boundary = tf.pad(tf.equal(step_type[:, :-1], StepType.LAST), [[0, 0], [1, 0]])
                    recall = recall._replace(resumes=follows_boundary[:, :, None] & ~first)
                inputs = inputs._replace(recall=recall)
                inputs = inputs if state else network.encoder.refreshed(inputs)
            prepared[name] = inputs._replace(mask=fields.get("action_mask", ()))
        return self._with_everyone(prepared, self.team.flags(observation, "acting")) if self.across else prepared

    def __call__(
        self, inputs: Mapping[str, Inputs], extra: Mapping[str, tf.Tensor] | None = None, training: bool = False
    ) -> dict[str, tf.Tensor]:
        """Runs each network, and returns its `[B, T, n, outputs]` by name."""
        return {name: network(inputs[name], extra[name] if extra else None, training) for name, network in self.items()}

    def refreshed(self, inputs: Mapping[str, Inputs]) -> dict[str, Inputs]:
        """Recomputes the memory's states, and what the agents see of each other, under the present weights."""
        fresh = {name: network.encoder.refreshed(inputs[name]) for name, network in self.items()}
        return self._with_everyone(fresh, next(iter(fresh.values())).everyone.alive[:, :, 0]) if self.across else fresh

    def observe(self, observation: Nest, counts: tf.Tensor) -> None:
        """Updates the observation normalisers from the `[B, T]` frames in which `counts` is true."""
        for name, seen in self._features(observation).items():
            alive = self.view == "state" or acts(observation["groups"][name])
            self[name].encoder.observe(seen, counts[:, :, None] & alive)

    def follow(self, source: Self, rate: float | tf.Tensor = 1.0) -> None:
        """Moves each weight by the fraction `rate` towards that of `source`, as a target network does."""
        for mine, theirs in zip(tree.flatten(self.weights), tree.flatten(source.weights), strict=True):
            if mine.dtype.is_floating:
                mine.assign((1 - rate) * mine + rate * theirs)

    def target(self) -> "TeamNetworks":
        """Returns a copy of the present weights, which only `follow` changes. It shares the normalisers."""
        across = self.across and self.across.changed(StackedModel.snapshot)
        copied = self._copy_with(self.team, {name: network.snapshot(across) for name, network in self.items()}, across)
        copied._catch_up = lambda: copied.follow(self)
        return copied

    def only(self, agent: str) -> "TeamNetworks":
        """Returns the network of a team that holds `agent` alone, with a copy of its weights.

        It needs the `"local"` view.
        """
        name, index = self.team.locate(agent)
        if self.across or self.view != "local":
            reason = "a stage across agents" if self.across else f"the view {self.view!r}"
            raise UsageError(f"{agent!r} cannot act alone: with {reason}, its network needs the whole team.")
        group = dataclasses.replace(self.team.groups[name], agents=(agent,), _origins=())
        return self._copy_with(
            Team({name: group}, tasks=self.team.tasks, takes_turns=self.team.takes_turns),
            {name: self[name].snapshot(None, index)},
            None,
        )

    def _share_image_encoders(self) -> dict[str, StackedModel]:
        """Returns the image encoders for a critic to share, under the names of their images in the `"state"` view."""
        shared: dict[str, StackedModel] = {}
        for name, seen in self._features(specs.zeros(self.team.time_step_spec().observation, [1, 1])).items():
            encoder = self[name].encoder
            encoder.lends = True
            for leaf in seen.images | seen.raw_images:
                shared[central_name(name, leaf)] = BorrowedEncoder(encoder._encoders[leaf], encoder.agents)
        if not shared:
            raise UsageError("The critic is to share the actors' image encoders, but no agent sees an image.")
        return shared

    def _named_state(self) -> Mapping[str, Any]:
        groups = {name: network.named() for name, network in self.items()}
        return merge_renaming(groups, {"across": self.across and self.across.stage.named()})

    def _by_path(self) -> dict[tuple[str, ...], tf.Variable]:
        """Returns every variable that the outputs depend on, by its path."""
        named = tree.map_structure(lambda x: x.named() if hasattr(x, "named") else x, self._named_state())
        return {path: variable for path, variable in tree.flatten_with_path(named) if variable is not None}

    def _with_values(self, value: Callable[[tf.Variable], tf.Tensor]) -> "TeamNetworks":
        """Returns these networks, with a tensor in place of each variable of `_by_path`."""
        across = self.across and self.across.changed(lambda stage: stage.with_values(value))
        return self._copy_with(
            self.team, {name: network.with_values(value, across) for name, network in self.items()}, across
        )

    def _with_everyone(self, inputs: Mapping[str, Inputs], alive: tf.Tensor) -> dict[str, Inputs]:
        assert self.across
        everyone = self.across.prepare({name: self[name].encoder.encode(own)[0] for name, own in inputs.items()}, alive)
        return {name: own._replace(everyone=everyone[name]) for name, own in inputs.items()}

    def _copy_with(self, team: Team, networks: dict[str, Network], across: Across | None) -> "TeamNetworks":
        copied = TeamNetworks.__new__(TeamNetworks)
        Module.__init__(copied)
        copied.team, copied.view, copied.memory = team, self.view, self.memory
        copied._ensemble, copied.architecture = self._ensemble, self.architecture
        copied._set_networks(networks, across)
        return copied

    def _set_networks(self, networks: dict[str, Network], across: Across | None) -> None:
        with self._unnamed():
            self._networks, self.across = networks, across
            # `variables` finds these, and not the working copies inside a `Network`.
            self.weights = [network.variables for network in networks.values()]
            self.weights += [across.stage.variables] if across else []
            self.normalizers = [x for network in networks.values() for x in network.encoder.normalizers.values()]

    def _features(self, observation: Nest) -> dict[str, Features]:
        seen = features(self.team, observation, self.view, self.architecture.sets)
        return {CENTRAL: repeated(seen[CENTRAL], self._ensemble)} if self.view == "state" else seen


def _picks(group: Group, outputs: int) -> dict[str, int]:
    picked = [rows for rows in group.entities if rows.first_choice is not None]
    return {path_name("observation", [x.name]): outputs - group.mask_size + (x.first_choice or 0) for x in picked}


@contextlib.contextmanager
def seeded_initializers(seed: int | tf.Tensor) -> Iterator[None]:
    """Seeds Keras's initializers in the block.

    They take their default seeds from Python's generator, whose state is restored afterwards.
    """
    state = random.getstate()
    random.seed(rng.as_seed(seed).numpy().tobytes())
    try:
        yield
    finally:
        random.setstate(state)
