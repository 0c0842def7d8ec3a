"""A compiled primal-dual interior-point method for the whole optimal power flow."""
