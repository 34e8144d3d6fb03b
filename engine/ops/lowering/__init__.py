"""Plans that several kinds are built from. Kinds never import each other."""
