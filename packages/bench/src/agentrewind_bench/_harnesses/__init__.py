"""Each module has `work(turn)`, which runs one harness with its adapter, and a shell as its only other tool."""
