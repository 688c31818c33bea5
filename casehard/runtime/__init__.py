"""All that casehard makes run on the device, and the contract between that code, the passes and the verifier."""
