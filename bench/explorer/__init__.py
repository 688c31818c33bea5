"""Runs casehard's own routines on a model of the core, against every handler. docs/assurance.md describes it."""
