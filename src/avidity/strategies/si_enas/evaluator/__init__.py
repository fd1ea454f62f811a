"""SI-ENAS's evaluator, which trains and scores individuals on shared weights. Unlike a strategy, it uses workers."""
