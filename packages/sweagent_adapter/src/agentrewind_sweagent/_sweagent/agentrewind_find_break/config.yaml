tools:
  find_break:
    docstring: Finds the step after which a command began to fail.
    signature: find_break <command> [<timeout>]
    arguments:
      - {name: command, type: string, required: true, description: A command.}
      - name: timeout
        type: integer
        required: false
        description: In seconds.
        argument_format: "{% if value %}--timeout {{value}}{% endif %}"
