"""Runs a task's scripts and its verifier, each in a fresh box that the agent never sees."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from agentrewind.adapter import clip
from agentrewind_bench._errors import VerifierError
from agentrewind_bench._suite import archives
from agentrewind_bench._suite.boxes import Boxes, run
from agentrewind_bench._suite.tasks import Bundle

SECONDS = 600


class Failure(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str = Field(validation_alias=AliasChoices("id", "criterion_id"), min_length=1)
    feedback: str | None = None
    log_excerpt: str | None = None


class Judgement(BaseModel):
    status: Literal["pass", "fail"]
    pass_rate: Annotated[float, Field(ge=0, le=1)]
    first_failure: Failure | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_pass_has_no_failure(cls, values: object) -> object:
        passed = isinstance(values, dict) and values.get("status") == "pass"
        return values | {"first_failure": None} if isinstance(values, dict) and passed else values

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.status == "fail" and not self.first_failure:
            raise ValueError("it failed with no first_failure")
        if self.status == "pass" and self.pass_rate < 1:
            raise ValueError("it passed with a pass_rate under 1")
        return self


@dataclass(frozen=True)
class Judge:
    task: Bundle
    boxes: Boxes

    def start(self) -> bytes:
        """The workspace that an agent is given."""
        setup = self.task.setup
        return self.task.workspace if setup is None else self.after(self.task.workspace, setup, "setup.sh")

    def after(self, workspace: bytes, script: str, name: str) -> bytes:
        with self.boxes.open() as box:
            box.put(workspace)
            box.put(archives.of_text(name, script))
            if failure := run(box, ["bash", f"{box.root}/{name}"], "workspace", SECONDS):
                raise VerifierError(f"The {name} of {self.task.id} {failure}")
            return box.workspace()

    def verify(self, workspace: bytes) -> Judgement:
        with self.boxes.open() as box:
            box.put(self.task.verifier)
            if workspace:
                box.put(workspace)
            suite = f"{box.root}/suite"
            # The agent's code runs here too, and cannot read the suite if the verifier runs it as another user.
            start = ["sh", "-c", 'chmod 700 "$0" && PYTHONPATH="$0/tasks:$0" exec "$@"', suite, box.python]
            command = [*start, "verifier.py", "--workspace", f"{box.root}/workspace", "--output", f"{suite}/result"]
            failure = run(box, command, f"suite/tasks/{self.task.id}/verifier", SECONDS)
            missing, result = box.execute(["cat", f"{suite}/result"])
        # Some verifiers exit with 1 when a criterion fails, so the result alone decides.
        if missing:
            raise VerifierError(f"The verifier of {self.task.id} wrote no result. It {failure or 'exited with 0.'}")
        try:
            return Judgement.model_validate_json(result)
        except ValidationError as error:
            first = error.errors()[0]
            cause = clip(" ".join([*map(str, first["loc"]), first["msg"]]), 200)
            raise VerifierError(f"The verifier of {self.task.id} wrote a result that is not valid: {cause}") from None
