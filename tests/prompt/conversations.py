"""Random conversations in each provider's shape, awkward blocks and hand-placed points included."""

from tests.prompt import shapes
from tests.prompt.shapes import cache_point, control, function, text, tool

PNG = "iVBORw0KGgoAAAANSUhEUg=="
OPENAI_MODELS = ["gpt-4o", "gpt-4.1", "o3", "gpt-5", "gpt-5.5", "gpt-5.6-sol", "gpt-6-luna", "x"]
CONVERSE_MODELS = [
    shapes.BEDROCK_CLAUDE,
    shapes.BEDROCK_CLAUDE,
    shapes.OLD_BEDROCK_CLAUDE,
    shapes.NOVA,
    "anthropic.claude-3-haiku-20240307-v1:0",
    "meta.llama3-70b-instruct-v1:0",
]


class Conversations:
    def __init__(self, random):
        self.random = random
        self.pick = random.choice
        self.point_rate = self.pick([0, 0.05, 0.2])
        self.written_lifetimes = self.pick([[None], [None, "5m"], ["1h"], [None, "5m", "1h"]])

    def options(self):
        sections = ["tools_ttl", "system_prompt_ttl", "messages_ttl"]
        chosen = {
            name: self.pick([True, True, True, False, "5m", "1h", "30m", "12h"])
            for name in sections
        }
        if "5m" in (values := list(chosen.values())) and "1h" in values[values.index("5m") :]:
            return self.options()
        return chosen | {
            "strategy": self.pick(["auto", "anthropic"]),
            "ttl": self.pick([None, "5m", "1h", "1h", "in_memory", "24h", "30m", "12h"]),
            "cache_key": self.pick([None, False, "short", "long" * 30]),
        }

    def anthropic(self):
        def block():
            nested = self.some(lambda: self.marked(self.text()))
            source = {"type": "base64", "media_type": "image/png", "data": PNG}
            return self.marked(
                self.pick(
                    [
                        self.text(),
                        self.text(),
                        {"type": "image", "source": source},
                        {"type": "thinking", "thinking": "hm", "signature": "s"},
                        {"type": "redacted_thinking", "data": "x"},
                        {"type": "tool_use", "id": "1", "name": "f", "input": control("1h")},
                        {"type": "tool_result", "tool_use_id": "1", "content": nested},
                        {"type": "container_upload", "file_id": "1"},
                    ]
                )
            )

        request = {
            "model": shapes.CLAUDE,
            "tools": self.some(lambda: self.marked(tool(defer_loading=self.chance(0.3)))),
            "system": self.content(lambda: self.marked(self.text())),
            "messages": [{"role": role, "content": self.content(block)} for role in self.roles()],
        }
        top_level = self.marked({})
        return request | self.pick([top_level, {"extra_body": top_level}])

    def converse(self):
        def block():
            source = {"bytes": b"\x89PNG"}
            kind = self.pick(["pdf", "csv"])
            return self.pick(
                [
                    {"text": self.words()},
                    {"text": self.words()},
                    {"image": {"format": "png", "source": source}},
                    {"document": {"format": kind, "name": "d", "source": source}},
                    {"reasoningContent": {"reasoningText": {"text": "hm"}}},
                    {"toolUse": {"toolUseId": "1", "name": "f", "input": cache_point()}},
                    {"toolResult": {"toolUseId": "1", "content": [{"json": cache_point()}]}},
                ]
            )

        def with_points(blocks):
            spaced = []
            for each in blocks:
                spaced.append(each)
                if self.chance(self.point_rate):
                    spaced.append(cache_point(self.pick(self.written_lifetimes)))
            return spaced

        request = {
            "modelId": self.pick(CONVERSE_MODELS),
            "system": with_points(self.some(lambda: {"text": self.words() or " "})),
            "messages": [
                {"role": role, "content": with_points(self.some(block))} for role in self.roles()
            ],
        }
        tools = with_points(self.some(lambda: shapes.converse_request()["toolConfig"]["tools"][0]))
        return request | ({"toolConfig": {"tools": tools}} if tools else {})

    def chat(self, name="messages", text_type="text"):
        def part():
            by_hand = {"prompt_cache_breakpoint": {"mode": "explicit"}}
            marker = by_hand if self.chance(self.point_rate) else {}
            return self.text() | {"type": text_type} | marker

        roles = self.some(lambda: self.pick(["system", "developer"])) + self.roles()
        theirs = self.pick(
            [{}, {}, {"prompt_cache_key": "theirs"}, {"prompt_cache_options": {"ttl": "30m"}}]
        )
        return {
            "model": self.pick(OPENAI_MODELS),
            name: [{"role": role, "content": self.content(part)} for role in roles],
            **self.pick([theirs, {"extra_body": theirs}]),
        }

    def responses(self):
        return self.chat("input", "input_text")

    def litellm(self):
        """Whole tool exchanges and inline files only, so that LiteLLM has nothing to fetch."""

        def part():
            kind = self.pick(["application/pdf", "text/csv"])
            picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
            file = {"type": "file", "file": {"file_data": f"data:{kind};base64,{PNG}"}}
            return self.marked(self.pick([self.text(), self.text(), picture, file]))

        def system():
            content = self.content(lambda: self.marked(self.text()))
            return self.marked({"role": self.pick(["system", "developer"]), "content": content})

        messages = self.some(system)
        for turn in range(self.random.randint(1, 3)):
            messages += [{"role": "assistant", "content": "an answer"}] * bool(turn)
            messages.append(self.marked({"role": "user", "content": self.content(part)}))
            if self.chance(0.4):
                call = {"name": "f0", "arguments": "{}"}
                calls = [self.marked({"id": f"c{turn}", "type": "function", "function": call})]
                result = {"role": "tool", "tool_call_id": f"c{turn}", "content": self.words()}
                messages.append({"role": "assistant", "content": None, "tool_calls": calls})
                messages.append(self.marked(result))
            if self.chance(0.1):
                messages.append(system())
        return {
            "messages": messages,
            "tools": [self.marked(function(f"f{n}")) for n in range(self.random.randint(1, 2))],
        }

    def chance(self, rate):
        return self.random.random() < rate

    def some(self, make):
        return [make() for _ in range(self.pick([0, 1, 1, 2, 3]))]

    def roles(self):
        return [("user", "assistant")[turn % 2] for turn in range(self.random.randint(1, 8))]

    def words(self):
        return self.pick(["Some words.", "Other words.", "Yet more.", " \n", ""])

    def text(self):
        return text(self.words())

    def content(self, make_block):
        return self.words() if self.chance(0.3) else self.some(make_block)

    def marked(self, block):
        by_hand = self.chance(self.point_rate)
        return block | control(self.pick(self.written_lifetimes)) if by_hand else block
