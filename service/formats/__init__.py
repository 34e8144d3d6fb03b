"""The file and text formats that requests and the store use."""
