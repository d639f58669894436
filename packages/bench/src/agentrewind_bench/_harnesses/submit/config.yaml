tools:
  submit:
    signature: submit
    docstring: Hands in the workspace as it is.
    arguments: []
