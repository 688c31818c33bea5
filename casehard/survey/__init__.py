"""What can be told about any image without changing it: its architecture, functions, code and memory."""
