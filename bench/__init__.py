"""Checks and times Strop beside other CPU engines. Run it as `python -m bench`."""
