"""A plan as a person or a program gives it."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Self

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mmga.common.errors import MmgaError
from mmga.scp.policy.follow_up_plan import Plan

_LINE = r"^[^\x00-\x1f]*$"


class PlanRequest(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, extra="forbid")

    what: str = Field("", max_length=200, pattern=_LINE, description="Blank if no follow-up is needed")
    due_on: Annotated[date | None, BeforeValidator(lambda value: value or None)] = Field(
        None, description="As YYYY-MM-DD. Needed with `what`"
    )
    owner: str = Field("", max_length=100, pattern=_LINE, description="Who sees to it. Needed with `what`")
    note: str = Field("", max_length=500, pattern=r"^[^\x00]*$")

    @classmethod
    def of_form(cls, form: Mapping[str, object], prefix: str) -> Self:
        """Read the fields of ``templates/plan.html``. Raises :class:`MmgaError`, or a 422 for a bad value."""
        choice = form.get(f"{prefix}plan")
        names = cls.model_fields if choice == "follow" else ["note"]
        typed = {name: str(form.get(prefix + name, "")).replace("\r\n", "\n") for name in names}
        if choice != "none" and not typed.get("what", "").strip():
            raise MmgaError("nothing was saved: choose no follow-up, or say what is to be done")
        try:
            return cls.model_validate(typed)
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from None

    @property
    def plan(self) -> Plan:
        """Raises :class:`MmgaError` for a date with nothing to do, which would be filed as needing no follow-up."""
        if self.due_on and not self.what:
            raise MmgaError("a plan with a date must say what is to be done")
        return Plan(self.what, self.due_on, self.owner, self.note)
