"""A seat's episode may end while the others play on."""

import numpy as np
import pytest

from tests.agents.by_hand import crew
from tests.agents.test_v_critic import LEAVING, critic_for, returns, rollout
from tf_marl import agents, policies
from tf_marl.seats.names import own_seat
from tf_marl.seats.population import Population
from tf_marl.teams import Team


class Still(agents.Agent):
    def __init__(self, *specs):
        policy = policies.ActorPolicy(*specs)
        super().__init__(*specs, policy, policy, None)

    def _train(self, experience, weights):
        return agents.LossInfo(0.0, ())


@pytest.mark.parametrize("holder", ["lineup", "population"])
@pytest.mark.parametrize(("agent", "expected"), [("b", 10), ("c", 100 + 0.5 * 400)], ids=["terminated", "truncated"])
def test_a_seat_that_leaves_early_bootstraps_only_if_it_was_truncated(holder, agent, expected):
    team, critics = crew(3), {}

    def build(*specs):
        own = Team.from_specs(*specs)
        critics[own.agents] = critic_for(own)
        return Still(*specs)

    specs = team.time_step_spec(), team.action_spec()
    if holder == "lineup":
        agents.Lineup(*specs, {agent: build, "crew": policies.RandomPolicy(*specs)})
    else:
        sides = {agent: [agent], "others": [x for x in team.agents if x != agent]}
        Population(team, sides, lambda _, own: build(own.time_step_spec(), own.action_spec()), 2, False)
    experience = own_seat(team, [agent]).view(rollout(team, [1, 3], **LEAVING), [()])
    np.testing.assert_allclose(returns(critics[(agent,)], experience)[0, 0], expected)
