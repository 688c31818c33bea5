"""The steps behind each function of the API."""
