"""What requests may say. Each field can come in the query, in a multipart form or in a JSON object."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue
from pydantic_core import from_json

MOST_ITEMS = 256


def _from_text(value: Any) -> Any:
    """In a query or a form, an object comes as JSON, which some clients send as a file."""
    text = value[1] if isinstance(value, tuple) else value
    return from_json(text, allow_inf_nan=False) if isinstance(text, str | bytes) else value


Object = Annotated[dict[str, JsonValue], BeforeValidator(_from_text)]
Rate = Annotated[float, Field(ge=1e-12, lt=1)]
Threshold = Annotated[float, Field(ge=0, description="Your own largest distance to accept. It states no error rate.")]
Box = Annotated[
    list[Annotated[int, Field(ge=0, le=2**20)]],
    Field(min_length=4, max_length=4, description="Take only this box of each image: X,Y,W,H in pixels."),
    BeforeValidator(lambda value: value.strip("[]").split(",") if isinstance(value, str) else value),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    count: ClassVar[tuple[int, int]] = (1, 1)
    """The fewest and the most items."""

    region: Box | None = None

    def options(self) -> dict[str, Any]:
        """As the keywords of the Python call."""
        return self.model_dump(exclude_none=True)


class Enroll(Body):
    count = (1, MOST_ITEMS)
    metadata: Object | None = None
    expires: str | None = Field(None, description="A span such as 24h, an ISO time, or never.", examples=["24h"])
    replace: bool = False
    force: bool = Field(False, description="Enrol also what is clearly somebody else's.")


class Verify(Body):
    far: Rate | None = None
    threshold: Threshold | None = None


class Compare(Verify):
    count = (2, 2)


class Identify(Body):
    fpir: Rate | None = None
    threshold: Threshold | None = None


class Search(Body):
    count = (1, MOST_ITEMS)
    k: int = Field(10, ge=1, le=1_000)
    where: Object | None = Field(None, description='Gives each key a value, a list, or {"min": …, "max": …}.')
    distinct: bool = False
    exact: bool = False


def described(body: type[Body]) -> dict[str, Any]:
    """For the OpenAPI document. FastAPI cannot derive it, since a route takes a form as well as JSON."""
    fewest, most = body.count
    file = {"type": "string", "format": "binary"}
    row = {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean", "null"]}}
    value = {"anyOf": [{"type": "string"}, row, {"type": "array", "items": {"type": "number"}}]}
    schema = body.model_json_schema()
    fields = {
        name: {"type": "object", "description": each.get("description", "")} if name in ("metadata", "where") else each
        for name, each in schema["properties"].items()
    }

    def with_items(**items: Any) -> dict[str, Any]:
        return {"schema": {"type": "object", "properties": items | fields, "additionalProperties": False}}

    def several(item: dict[str, Any]) -> dict[str, Any]:
        return {"type": "array", "items": item, "minItems": fewest, "maxItems": most}

    content = {
        "multipart/form-data": with_items(item=several(file) if most > 1 else file)
        | {"encoding": {"region": {"style": "form", "explode": False}}},
        "application/json": with_items(**({"item": value} if fewest == 1 else {}), items=several(value)),
    }
    return {"requestBody": {"required": True, "content": content}}
