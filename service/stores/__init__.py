"""What the server keeps on disk. Several servers may share one data folder."""
