"""Device profiles, native gates, placement, the plan and the executors."""
