"""The CPU backend: a step becomes a vectorised, threaded loop over time, through LLVM."""
