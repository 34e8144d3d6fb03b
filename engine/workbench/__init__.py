"""Tools for engineers: explaining, timing, verifying and reading logs."""
