"""The papers' classical methods and preprocessing: the baselines that ours are set beside."""
