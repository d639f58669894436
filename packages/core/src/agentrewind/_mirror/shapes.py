"""The types that pulled values must have. Notes may hold more keys than are listed here."""

from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypedDict, cast, get_type_hints

import msgpack
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, create_model

from agentrewind._mirror.errors import Unsound
from agentrewind._mirror.heads import MOST_ORIGINS
from agentrewind._text import clip

_DEEPEST = 64
_LARGEST = 16 << 20
_STRICT = ConfigDict(strict=True, extra="forbid")

type Moment = Annotated[float, Field(ge=0, le=1e11)]
type _Pair = Annotated[list[str], Field(min_length=2, max_length=2)]
_TUPLE = BeforeValidator(lambda value: tuple(value) if isinstance(value, list) else value)
type _Action = Annotated[tuple[str, str, str, bool, str, str], _TUPLE]
type Shell = dict[str, str | None]


class Container(TypedDict):
    paths: list[str]
    workdir: str
    id: NotRequired[str]
    image: NotRequired[Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]]
    protect: NotRequired[list[str]]
    mounts: NotRequired[dict[str, str]]
    remote: NotRequired[bool]


class State(TypedDict):
    name: str
    workspace: str
    created: Moment
    config: dict[str, Any]
    harness: str | None
    container: Container | None
    cursor: dict[str, Any]
    inherited_effects: NotRequired[Annotated[int, Field(ge=0)]]
    origins: NotRequired[Annotated[list[str], Field(max_length=MOST_ORIGINS)]]


class ImageCopy(TypedDict):
    content: bytes


class Parts(TypedDict, total=False):
    shell: Shell


class _Checks(TypedDict):
    passed: list[str]
    total: Annotated[int, Field(gt=0)]
    failed: NotRequired[str | None]
    detail: NotRequired[str]
    progress: NotRequired[float]


class CheckpointNotes(TypedDict, total=False):
    actions: list[_Action]
    said: list[_Pair]
    reply: list[str]
    anchor: str | None
    after: int | None
    checks: _Checks
    rewound: int


class _Follow(TypedDict):
    checkpoint: int
    move: NotRequired[int]
    origin: NotRequired[int]


class _Activity(TypedDict, total=False):
    state: Shell | None


class CursorNotes(TypedDict, total=False):
    step: int
    follow: _Follow
    details: dict[str, Any] | None
    status: Literal["finished", "passed", "failed", "stopped"]
    streak: Annotated[tuple[str | None, int], _TUPLE]
    task: int
    said: list[_Pair]
    activity: _Activity


class Listed(TypedDict):
    first: list[str]
    count: int


class Facts(TypedDict, total=False):
    by: str
    check: str | None
    said: list[str]
    notes: Listed
    reverted: Listed


def unpack(body: bytes, what: str) -> Any:
    if len(body) > _LARGEST:
        raise Unsound(f"{what} is too large")
    try:
        return msgpack.unpackb(body, unicode_errors="surrogatepass")
    except ValueError:
        raise Unsound(f"{what} cannot be decoded") from None


def require(shape: Any, value: Any, what: str) -> None:
    try:
        _adapter(shape).validate_python(value, strict=True)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise Unsound(f"{what} has a wrong `{clip(place, 80)}`" if place else f"{what} is malformed") from None


def build[R](kind: type[R], value: Any, what: str) -> R:
    """A record, if `value` has exactly its fields, each of the declared type."""
    require(_model(cast(Any, kind)), value, what)
    return kind(**value)


def require_json(value: Any, what: str, depth: int = 0) -> None:
    """Bytes above all are refused, since `gc` would take them for a reference."""
    if isinstance(value, dict | list):
        if depth > _DEEPEST or (isinstance(value, dict) and not all(isinstance(key, str) for key in value)):
            raise Unsound(f"{what} is nested too deeply, or has a key that is not text")
        for item in value.values() if isinstance(value, dict) else value:
            require_json(item, what, depth + 1)
    elif not isinstance(value, str | int | float | None):
        raise Unsound(f"{what} holds a value that is not JSON")


@cache
def _model(kind: Any) -> Any:
    hints = get_type_hints(kind) | ({"created": Moment} if "created" in kind.__annotations__ else {})
    fields: dict[str, Any] = {name: (hint, ...) for name, hint in hints.items() if name != "KIND"}
    return create_model(kind.__name__, __config__=_STRICT, **fields)


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
