"""How a policy is trained: scenarios, rollouts and losses."""
