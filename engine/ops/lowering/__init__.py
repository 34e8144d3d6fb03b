"""Plans that several kinds are built from."""
