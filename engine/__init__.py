"""The engine: checks specs, generates kernels, and runs them. Internal to primd."""
