"""What bytes mean: matrices, statistics, weights and the other values that files hold."""
