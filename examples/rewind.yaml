exclude:
  - "*.log"
  - /target/
max_rewinds: 5
checks:
  - ruff check .
  - id: tests
    run: pytest -q
    timeout: 900
restore_best: true
effects:
  - tool: send_email
  - command: terraform apply
    barrier: true
