"""The machinery behind the AC optimal power flow recipes."""
