"""Measurements of casehard on firmware that others built."""
