"""Who plays whom: lineups, fixed players, pools of opponents, self-play, PSRO and packed groups."""
