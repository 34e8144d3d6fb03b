"""Plans, and the driver and threads that run them."""
