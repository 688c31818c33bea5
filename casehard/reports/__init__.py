"""The results of the pipelines, and their views as text and JSON."""
