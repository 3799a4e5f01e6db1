"""Runs `tf-marl train` on the nodes of a Ray cluster, which share no disk with this machine.

"Home" is the machine that gave the command. A node gets copies of the files that a run needs, each at its path from
home, below a scratch folder. Home keeps a copy of the run's directory up to date.
"""
