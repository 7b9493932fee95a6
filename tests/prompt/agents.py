"""One agent job in each framework: a function of a client, tools, a question and `stream`."""

import agents
import pydantic_ai
import strands
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from strands.models.openai import OpenAIModel


def with_pydantic_ai(model_class):
    async def job(client, tools, question, stream):
        model = model_class("gpt-4o", provider=OpenAIProvider(openai_client=client))
        agent = pydantic_ai.Agent(model, tools=tools)
        if not stream:
            return (await agent.run(question)).output
        async with agent.run_stream(question) as run:
            return "".join([text async for text in run.stream_text(delta=True)])

    return job


async def with_langgraph(client, tools, question, stream):
    model = ChatOpenAI(
        model="gpt-4o",
        api_key="dummy",
        base_url=str(client.base_url),
        root_async_client=client,
        async_client=client.chat.completions,
    )
    agent, state = create_react_agent(model, tools), {"messages": [("user", question)]}
    if not stream:
        return (await agent.ainvoke(state))["messages"][-1].text
    chunks = [chunk async for chunk, _ in agent.astream(state, stream_mode="messages")]
    return "".join(chunk.text for chunk in chunks if chunk.type != "tool")


async def with_openai_agents(client, tools, question, stream):
    model = agents.OpenAIResponsesModel("gpt-4o", client)
    agent = agents.Agent("helper", model=model, tools=[*map(agents.function_tool, tools)])
    if not stream:
        return (await agents.Runner.run(agent, question, max_turns=20)).final_output
    run = agents.Runner.run_streamed(agent, question, max_turns=20)
    async for _ in run.stream_events():
        pass
    return run.final_output


async def with_strands(client, tools, question, stream):
    model = OpenAIModel(client=client, model_id="gpt-4o")
    agent = strands.Agent(model, tools=[*map(strands.tool, tools)], callback_handler=None)
    if not stream:
        return str(await agent.invoke_async(question))
    return "".join([event.get("data", "") async for event in agent.stream_async(question)])


JOBS = {
    "pydantic-ai": with_pydantic_ai(OpenAIChatModel),
    "pydantic-ai responses": with_pydantic_ai(OpenAIResponsesModel),
    "langgraph": with_langgraph,
    "openai-agents": with_openai_agents,
    "strands": with_strands,
}
