"""The version of casehard."""

VERSION = "0.1.0"
