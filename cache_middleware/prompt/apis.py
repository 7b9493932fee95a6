"""The endpoints of the openai and anthropic SDKs whose replies can be cached."""

import json
from collections.abc import Iterator, Mapping
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, NamedTuple

from cache_middleware.prompt.events import parse_event, split_events
from cache_middleware.prompt.request import elements, field

# With one of these, the provider reads or changes something that it keeps between requests.
_STATE_FIELDS = (
    *("previous_response_id", "conversation", "background", "store", "prompt"),
    *("container", "mcp_servers"),
)
# The caller runs these tools, or they only read. Any other might act at the provider.
_HARMLESS_TOOLS = (
    *("function", "custom", "namespace", "tool_search", "web_search", "web_fetch", "file_search"),
    *("bash_", "text_editor_", "memory_", "computer", "local_shell", "apply_patch"),
)
_WORD_FIELDS = ("content", "text", "refusal", "name", "arguments", "partial_json", "input", "data")


class Api(NamedTuple):
    name: str  # in statistics, as a task's is
    prompt_field: str
    reply_type: str
    event_type: str = ""  # of its streams

    def parse(self, reply: "Reply") -> Any:
        """The SDK's object, or for a stream the list of its events."""
        construct = import_module(f"{self.name.partition('.')[0]}._models").construct_type
        if reply.is_stream:
            kind = resolve_name(self.event_type)
            return [construct(value=each, type_=kind) for each in reply.data()]
        return construct(value=reply.data(), type_=resolve_name(self.reply_type))


class Reply(NamedTuple):
    """A provider's reply as it was sent. The SDK makes its objects from it anew for each call."""

    body: bytes
    headers: dict[str, str]
    is_stream: bool = False

    def data(self) -> Any:
        if self.is_stream:
            return [event for event in map(parse_event, split_events(self.body)[0]) if event]
        return json.loads(self.body)


EMBEDDINGS = Api("openai.embeddings", "input", "openai.types:CreateEmbeddingResponse")
BY_PATH = {
    "/chat/completions": Api(
        "openai.chat",
        "messages",
        "openai.types.chat:ChatCompletion",
        "openai.types.chat:ChatCompletionChunk",
    ),
    "/responses": Api(
        "openai.responses",
        "input",
        "openai.types.responses:Response",
        "openai.types.responses:ResponseStreamEvent",
    ),
    "/embeddings": EMBEDDINGS,
    "/v1/messages": Api(
        "anthropic.messages",
        "messages",
        "anthropic.types:Message",
        "anthropic.types:RawMessageStreamEvent",
    ),
    "/v1/messages?beta=true": Api(
        "anthropic.beta.messages",
        "messages",
        "anthropic.types.beta:BetaMessage",
        "anthropic.types.beta:BetaRawMessageStreamEvent",
    ),
}


def say_the_same(one: Reply, other: Reply) -> bool:
    """Whether their text and tool calls are equal, whatever their ids, usage and chunks."""
    return "".join(_words(one.data())) == "".join(_words(other.data()))


def _words(part: Any) -> Iterator[str]:
    if type(part) is list:
        for each in part:
            yield from _words(each)
    elif type(part) is dict:
        for name, value in part.items():
            if name in _WORD_FIELDS and type(value) is str:
                yield value
            elif name == "input":  # of a call to one of Anthropic's tools
                yield json.dumps(value, sort_keys=True)
            else:
                yield from _words(value)


def keeps_state(request: Mapping[str, Any]) -> bool:
    kinds = (field(tool, "type") or "custom" for tool in elements(request.get("tools")))
    return any(map(request.get, _STATE_FIELDS)) or not all(
        str(kind).startswith(_HARMLESS_TOOLS) for kind in kinds
    )


def is_answer(data: Any) -> bool:
    """Some gateways report an error with the status 200."""
    return (
        type(data) is dict
        and not data.get("error")
        and any(map(data.get, ("choices", "output", "content", "data")))
    )
