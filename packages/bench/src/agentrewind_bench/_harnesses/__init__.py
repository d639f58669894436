"""Each module has `work(assignment)`, which runs one harness with its adapter, and a shell as its only other tool."""
