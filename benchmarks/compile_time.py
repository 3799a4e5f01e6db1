"""Building, tracing and compiling HAPPO with separate weights, for 3 agents and for 12."""

import time

import tf_marl


def seconds_to_first_update(agents):
    start = time.perf_counter()
    env = tf_marl.environments.Spread(batch_size=20, agents=agents)
    agent = tf_marl.agents.Happo(env.time_step_spec(), env.action_spec())
    agent.train(tf_marl.drivers.Driver(env, agent.collect_policy, steps=50).run())
    return time.perf_counter() - start


if __name__ == "__main__":
    seconds_to_first_update(2)  # The first one pays for the imports.
    few, many = seconds_to_first_update(3), seconds_to_first_update(12)
    print(f"3 agents: {few:.1f} s. 12 agents: {many:.1f} s. Ratio: {many / few:.2f}")
