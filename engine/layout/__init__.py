"""Where elements lie: dtypes, tags, descriptors, buffers and iteration spaces."""
