"""The verifier against an emulator: what it derives of generated programs and manifests must be true when they run."""
