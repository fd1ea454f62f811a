"""ImmuNES (Frachon, Pang and Coghill, 2021) and its two baselines."""
