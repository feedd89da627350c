"""Runs the rules against a store: the mutex, the commit, the sweeper."""
