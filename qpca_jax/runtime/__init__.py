"""What every layer needs: array handling, input checks, host callbacks and memory limits."""
