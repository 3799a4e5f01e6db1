"""Steps many copies of an environment into one batch of arrays, in this process or in workers."""
