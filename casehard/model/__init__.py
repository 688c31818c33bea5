"""Plain data that every layer shares: ranges, options, findings, the manifest and errors."""
