"""Training: one loop, and the objectives that it minimises."""
