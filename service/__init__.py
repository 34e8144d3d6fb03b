"""The HTTP service and the command line. Internal to primd."""
