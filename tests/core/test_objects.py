"""Objects of real libraries as values and arguments, with no registration."""

import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from enum import Enum, Flag, StrEnum
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Annotated, Generic, Literal, NamedTuple, TypedDict, TypeVar

import anthropic
import attrs
import celery
import numpy as np
import openai
import pandas as pd
import pytest
from langchain_core.messages import AIMessage
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl, SecretStr, create_model

from cache_middleware import Exact
from cache_middleware.core import codec
from cache_middleware.core.codec import DecodingError, EncodingError
from cache_middleware.keys.digests import digest
from tests.core.values import picture
from tests.support.celery_versions import needs_celery
from worker.provider import StandInProvider

T = TypeVar("T")
Colour = StrEnum("Colour", "RED BLUE")
Access = Flag("Access", "READ WRITE")
HELLO = [{"role": "user", "content": "Hello"}]


class Person(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: Annotated[str, AfterValidator(lambda name: name + "!")]
    age: int = 0
    seen: datetime | None = None
    page: HttpUrl | None = None
    friends: list["Person"] = []
    _note: str = "none"


class Answer(BaseModel):
    text: str


class Page(BaseModel, Generic[T]):
    items: T


@dataclass(frozen=True, slots=True)
class Money:
    amount: int
    colour: Colour = Colour.RED


@dataclass
class Doubled:
    number: int
    unset: int = field(init=False, repr=False, compare=False)

    def __post_init__(self):
        self.number *= 2


@attrs.frozen
class Order:
    _secret: Money
    count: int = attrs.field(converter=lambda count: count + 1)


class Point(NamedTuple):
    x: int
    y: tuple = ()


class Row(TypedDict):
    people: list[Person]


@dataclass
class Bag(dict):
    label: str


def person():
    made = Person(name="Ann", seen="2027-01-02T03:04+02:00", page="http://a.test/b", extra={1})
    made._note = "private"
    return made


def copied(value):
    return codec.decode(codec.encode(value))


@pytest.mark.parametrize(
    "value",
    [
        person(),
        Page[list[Person] | None](items=[person()]),
        Money(5),
        Doubled(2),
        Order(Money(1), 1),
        Point(1, (Point(2),)),
        {Colour.RED: Access.READ | Access.WRITE, Money(1): Access(0)},
        [Path("/a/b"), PureWindowsPath("c:/a")],
        AIMessage("Hi", id="1", tool_calls=[{"name": "f", "args": {"a": 1}, "id": "c"}]),
        AIMessage("Hi").text,
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_comes_back_as_it_was(value):
    copy = copied(value)
    assert copy == value
    assert picture(copy) == picture(value)
    assert digest(copy) == digest(value)


@pytest.fixture(scope="module")
def provider():
    with StandInProvider() as stand_in:
        yield stand_in


def call_litellm(gpt, claude):
    import litellm

    return litellm.completion("openai/gpt-5", HELLO, api_key="dummy", api_base=str(gpt.base_url))


REPLIES = {
    "chat": lambda gpt, _: gpt.chat.completions.create(model="gpt-5", messages=HELLO),
    "chat parse": lambda gpt, _: gpt.chat.completions.parse(
        model="gpt-5", messages=HELLO, response_format=Answer
    ),
    "responses": lambda gpt, _: gpt.responses.create(model="gpt-5", input="Hello"),
    "responses parse": lambda gpt, _: gpt.responses.parse(
        model="gpt-5", input="Hello", text_format=Answer
    ),
    "embeddings": lambda gpt, _: gpt.embeddings.create(model="small", input=["a", "b"]),
    "messages": lambda _, claude: claude.messages.create(model="c", max_tokens=99, messages=HELLO),
    "messages parse": lambda _, claude: claude.messages.parse(
        model="c", max_tokens=99, messages=HELLO, output_format=Answer
    ),
    "litellm": call_litellm,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("ask", REPLIES.values(), ids=REPLIES)
def test_a_task_that_returns_an_sdks_reply_hits(app, acme, provider, ask):
    gpt = openai.OpenAI(base_url=provider.openai_url, api_key="dummy")
    claude = anthropic.Anthropic(base_url=provider.url, api_key="dummy")
    provider.calls.clear()

    @app.task(cache=Exact(version=1))
    def task():
        return ask(gpt, claude)

    miss, hit = task(), task()

    assert len(provider.calls) == 1
    assert picture(hit) == picture(miss)
    assert b"dummy" not in codec.encode(miss), "the API key"
    assert hit.model_dump_json(exclude_unset=True) == miss.model_dump_json(exclude_unset=True)


def table():
    moments = pd.date_range("2027-10-31", periods=3, freq="h", tz="Europe/Paris", name="at")
    frame = pd.DataFrame(
        {
            "int": np.array([1, 2, 3], "int8"),
            "float": [0.5, np.nan, 2],
            "str": ["a", None, "c"],
            "string": pd.array(["a", None, "c"], "string"),
            "nullable": pd.array([1, None, 3], "Int32"),
            "boolean": pd.array([True, None, False]),
            "category": pd.Categorical(["b", "a", None], ["b", "a", "z"], ordered=True),
            "bins": pd.cut([1, 5, 9], 2),
            "zoned": moments,
            "naive": pd.to_datetime(["2027-01-01", None, "2027-01-03"]),
            "span": pd.to_timedelta([1, 2, 3], "s"),
            "month": pd.period_range("2027-01", periods=3, freq="M"),
            "objects": [[1], (pd.NA, pd.NaT), {"at": moments[2], "for": pd.Timedelta(1)}],
        }
    ).set_axis(moments)
    frame["texts as objects"] = pd.Series(["a", "b", "c"], moments, object)
    frame.attrs["unit"] = "kg"
    return frame


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.iloc[:0],
        lambda frame: frame[[]],
        lambda frame: frame[["int", "int"]].reset_index(drop=True).iloc[::-2],
        lambda frame: frame.set_index(["str", "category"]),
        lambda frame: frame.set_index("month"),
        lambda frame: frame.groupby("bins").agg({"int": ["min", "max"]}),
        lambda frame: frame["zoned"],
    ],
)
def test_a_table_comes_back_as_it_was(change):
    value = change(table())
    copy = copied(value)
    is_frame = isinstance(value, pd.DataFrame)
    check = pd.testing.assert_frame_equal if is_frame else pd.testing.assert_series_equal
    check(copy, value, check_exact=True, check_index_type=True)
    assert (copy.attrs, digest(copy)) == (value.attrs, digest(value))


@pytest.mark.parametrize(
    "value",
    [
        Bag("its items are no field"),
        Page(items=SecretStr("hidden")),
        Money(bytearray(b"x")),
        make_dataclass("Money", ["amount"])(1),
        Person,
        pd.DataFrame({"a": [object()]}),
        pd.Series(pd.arrays.SparseArray([1])),
        pd.bdate_range("2027-01-01", periods=3, freq="C", holidays=["2027-01-04"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_that_might_come_back_changed_is_refused(value):
    with pytest.raises(EncodingError):
        codec.encode(value)


@pytest.fixture
def deploy(monkeypatch):
    def deploy(source):
        monkeypatch.setitem(sys.modules, "deployed", module := ModuleType("deployed"))
        exec(f"import dataclasses, enum, pydantic, typing\n{source}", vars(module))
        return module.Thing

    return deploy


@pytest.mark.parametrize(
    "head",
    [
        "class Thing(pydantic.BaseModel):",
        "@dataclasses.dataclass\nclass Thing:",
        "class Thing(typing.NamedTuple):",
    ],
)
@pytest.mark.parametrize(
    "body", ["b: int = 1", "a: float = 1", "a: int = 2", "a: int = 1; b: int = 1"]
)
def test_an_entry_whose_class_has_changed_is_a_miss(app, acme, runs, deploy, head, body):
    @app.task(cache=Exact(version=1))
    def make():
        runs.append(1)
        return sys.modules["deployed"].Thing()

    for source, expected_runs in [("a: int = 1", 1), ("a: int = 1  # again", 1), (body, 2)]:
        cls = deploy(f"{head} {source}")
        assert (type(make()), len(runs)) == (cls, expected_runs)


def test_a_member_whose_value_has_changed_is_not_rebuilt(deploy):
    stored = codec.encode(deploy("class Thing(enum.Enum): A = 1").A)
    deploy("class Thing(enum.Enum): A = 2")
    with pytest.raises(DecodingError, match="has changed"):
        codec.decode(stored)


def test_another_process_rebuilds_only_what_it_has_imported():
    program = """if True:
        import sys
        from cache_middleware.core import codec
        stored = sys.stdin.buffer.read()
        try:
            codec.decode(stored)
        except codec.DecodingError as error:
            print(error, {"pydantic", "pandas", "attr", "langchain_core"} & set(sys.modules))
        from tests.core.test_objects import Row, digest
        print(digest(codec.decode(stored), Row))
    """
    value = [AIMessage("Hi"), person(), Page[Person](items=person()), Order(Money(1), 1), table()]
    output = subprocess.check_output([sys.executable, "-c", program], input=codec.encode(value))
    assert output.decode().splitlines() == [
        "its class langchain_core.messages.ai.AIMessage is not imported here set()",
        digest(value, Row),
    ]


def described(text):
    return create_model(
        "Reply", inner=(create_model("Inner", a=(int, Field(description=text))), ...)
    )


def test_arguments_that_a_body_can_tell_apart_have_keys_of_their_own():
    def arguments():
        return [
            *(next(pd.DataFrame({name: [5]}).itertuples()) for name in ("price", "stock")),
            *(namedtuple("Row", name)(5) for name in ("price", "stock")),
            *(Order(Money(1), count) for count in (1, 2)),
            *("Hi", AIMessage("Hi").text, AIMessage("Ho").text),
            *(table(), table().iloc[1:], table().rename(columns={"int": "other"})),
            *(Person, Money, Order, Point, Row, Colour, str, int, Page[int], Page[str]),
            *(list[Person], list[Money], Literal["a"], Literal["b"], int | None),
            *(described("one"), described("other")),
            *(Enum("Label", names) for names in ("A B", "A C")),
            *(make_dataclass("Made", [("a", int, default)]) for default in (1, 2)),
        ]

    keys = [*map(digest, arguments())]
    assert keys == [*map(digest, arguments())]
    assert len(set(keys)) == len(keys)


def test_an_argument_with_state_that_no_key_could_hold_is_refused():
    class WithMethod(BaseModel):
        def limit(self): ...

    checked = create_model("Checked", a=(Annotated[int, AfterValidator(lambda a: a)], ...))
    for argument in (WithMethod, checked, StandInProvider, Bag("label")):
        with pytest.raises(EncodingError):
            digest(argument)


@pytest.mark.skipif(celery.VERSION < (5, 5), reason="pydantic= came with Celery 5.5")
@pytest.mark.parametrize("bind", [False, True])
@needs_celery(5, 5, reason="pydantic=True")
def test_with_pydantic_the_options_see_what_the_body_sees(app, acme, runs, bind):
    seen = []
    policy = Exact(
        version=1,
        tags=["t:{query.text}"],
        key=lambda query: query.text.lower(),
        vary=lambda query: len(query.text),
        cache_if=lambda person: seen.append(person) or person.age > 0,
        ttl=lambda person: person.age,
    )

    def find(query: Answer) -> Person:
        runs.append(Person(name=query.text, age=60 * (query.text != "baby")))
        return runs[-1]

    def bound_find(self, query: Answer) -> Person:
        return find(query)

    options = {"cache": policy, "pydantic": True, "bind": bind, "autoretry_for": [OSError]}
    task = app.task(**options)(bound_find if bind else find)
    results = [task.apply([{"text": text}]).get() for text in ("ann", "ANN", "baby", "baby")]

    assert [result["name"] for result in results] == ["ann!", "ann!", "baby!", "baby!"]
    assert [*map(id, seen)] == [*map(id, runs)]
    assert app.task_cache.invalidate_tag("t:ann") == 1
