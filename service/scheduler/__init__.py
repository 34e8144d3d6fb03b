"""Admission, and the threads that work waits for."""
