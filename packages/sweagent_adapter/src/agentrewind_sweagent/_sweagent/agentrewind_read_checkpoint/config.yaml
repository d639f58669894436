tools:
  read_checkpoint:
    docstring: Shows or copies a file of a checkpoint.
    signature: read_checkpoint <checkpoint> <path> [<copy_to>] [<offset>]
    arguments:
      - {name: checkpoint, type: integer, required: true, description: A checkpoint.}
      - {name: path, type: string, required: true, description: A path.}
      - name: copy_to
        type: string
        required: false
        description: Where to put a copy.
        argument_format: "{% if value %}--copy-to {{value}}{% endif %}"
      - name: offset
        type: integer
        required: false
        description: Where to go on.
        argument_format: "{% if value %}--offset {{value}}{% endif %}"
