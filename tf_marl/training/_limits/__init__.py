"""Makes a run keep its limits: checks the policy's costs, and tunes their multipliers."""
