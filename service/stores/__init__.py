"""Stores in memory, and in a data folder, which several servers may share."""
