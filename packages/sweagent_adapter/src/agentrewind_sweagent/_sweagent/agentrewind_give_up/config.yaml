tools:
  give_up:
    docstring: Ends the run as failed.
    signature: give_up <reason>
    arguments:
      - {name: reason, type: string, required: true, description: Why.}
