"""The version of casehard."""

VERSION = "0.2.0"
