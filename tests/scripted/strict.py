"""OpenAI's rules for function tools, which its two APIs share."""

import re

from tests.scripted.wire import Refusal


def check_function(function, where):
    # openai.types.shared_params.FunctionDefinition.name
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", function["name"]):
        message = f"Invalid '{where}.name': string does not match pattern '^[a-zA-Z0-9_-]+$'."
        raise Refusal(message, param=f"{where}.name", code="invalid_value")
    if fault := next(_faults(function.get("parameters") or {}, function.get("strict")), None):
        message = f"Invalid schema for function '{function['name']}': {fault}"
        raise Refusal(message, param=f"{where}.parameters", code="invalid_function_parameters")


def _faults(schema, strict, path=()):
    properties, kind = schema.get("properties", {}), schema.get("type")
    # sigoden/aichat#1049, and campfirein/byterover-cli#42 for a list of types
    if "array" in (kind if isinstance(kind, list) else [kind]) and "items" not in schema:
        yield f"In context={path}, array schema missing items."
    # https://community.openai.com/t/strict-true-and-required-fields/1131075
    if strict and (kind == "object" or properties):
        if schema.get("additionalProperties") is not False:
            yield f"In context={path}, 'additionalProperties' is required to be supplied and to be false."
        for name in properties:
            if name not in schema.get("required", ()):
                yield f"In context={path}, 'required' must include every key in properties. Missing '{name}'."
    for group in ("properties", "$defs"):
        for name, inner in schema.get(group, {}).items():
            yield from _faults(inner, strict, (*path, group, name))
    for index, inner in enumerate(schema.get("anyOf", ())):
        yield from _faults(inner, strict, (*path, "anyOf", str(index)))
    if "items" in schema:
        yield from _faults(schema["items"], strict, (*path, "items"))


def with_nulls(draft, functions):
    """A model cannot omit a property of these strict functions, so it writes null for one that it has no use for."""
    schemas = {function["name"]: function.get("parameters") or {} for function in functions}
    return draft._replace(calls=tuple(_filled(call, schemas.get(call.tool, {})) for call in draft.calls))


def _filled(call, schema):
    if isinstance(call.arguments, str):
        return call
    omitted = {name: inner for name, inner in schema.get("properties", {}).items() if name not in call.arguments}
    for name, inner in omitted.items():
        if not _takes_null(inner):
            raise ValueError(f"{call.tool} is strict, so the model has to give {name}, which does not take null")
    return call._replace(arguments={**call.arguments, **dict.fromkeys(omitted)})


def _takes_null(schema):
    kind = schema.get("type")
    return "null" in (kind if isinstance(kind, list) else [kind]) or any(map(_takes_null, schema.get("anyOf", ())))
