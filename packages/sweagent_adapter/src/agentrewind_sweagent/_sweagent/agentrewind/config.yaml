# The adapter answers these itself, and words them from the run's config. This much lets `sweagent run-replay` read them.
tools:
  list_checkpoints:
    docstring: Lists the checkpoints.
    arguments:
      - {name: before, type: integer, required: false, description: A checkpoint.}
  rewind:
    docstring: Goes back to a checkpoint.
    signature: rewind <checkpoint> <lesson> [<keep>]
    arguments:
      - {name: checkpoint, type: integer, required: true, description: A checkpoint.}
      - {name: lesson, type: string, required: true, description: What was learned.}
      - name: keep
        type: array
        items: {type: string}
        required: false
        description: Paths to keep.
        # SWE-agent quotes a string, but not the items of a list.
        argument_format: >-
          {% if value is string or value is not iterable %}{% if value %}--keep {{value}}{% endif %}{% else %}
          {%- for path in value %} --keep '{{ path | replace("'", "'\\''") }}'{% endfor %}{% endif %}
