"""Agents that are made of other agents, each in a seat."""
