"""The same small agent in every SDK: it asks, runs the tools that the model names, and asks again.

Each function takes the server and whether to stream, and returns the texts of the replies.
"""

import json

MODELS = {
    "gemini": "gemini-2.5-flash",
    "gemini-on-vertex": "gemini-2.5-flash",
    "vertex-messages": "claude-haiku-4-5@20251001",
    "bedrock-messages": "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "converse": "us.amazon.nova-lite-v1:0",
    "ollama-chat": "deepseek-r1",
    "messages": "claude-haiku-4-5",
    "chat": "gpt-4o",
    "responses": "gpt-4o",
}
KEY = "loopback-cloud-key-2468"
TASK = "What is in the files?"


def run_tool(name, arguments):
    return f"{name} gave {arguments['path'].upper()}"


def gemini_client(server, **options):
    from google import genai

    return genai.Client(api_key=KEY, http_options={"base_url": server.url}, **options)


def _gemini(server, model, stream, **options):
    contents = [{"role": "user", "parts": [{"text": TASK}]}]
    config = {"system_instruction": "Be brief.", "automatic_function_calling": {"disable": True}}
    with gemini_client(server, **options) as sdk:
        while True:
            ask = sdk.models.generate_content_stream if stream else sdk.models.generate_content
            got = ask(model=model, contents=contents, config=config)
            chunks = got if stream else [got]
            parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
            yield "".join(part.text or "" for part in parts)
            calls = [part.function_call for part in parts if part.function_call]
            if not calls:
                return
            results = [
                {"name": one.name, "response": {"result": run_tool(one.name, one.args)}}
                for one in calls
            ]
            contents.append({"role": "model", "parts": parts})
            contents.append(
                {"role": "user", "parts": [{"function_response": one} for one in results]}
            )


def _anthropic(sdk, model, stream):
    messages = [{"role": "user", "content": TASK}]
    with sdk:
        while True:
            request = {
                "model": model,
                "messages": messages,
                "max_tokens": 99,
                "system": "Be brief.",
            }
            if stream:
                with sdk.messages.stream(**request) as events:
                    blocks = events.get_final_message().content
            else:
                blocks = sdk.messages.create(**request).content
            yield "".join(block.text for block in blocks if block.type == "text")
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": one.id,
                    "content": run_tool(one.name, one.input),
                }
                for one in blocks
                if one.type == "tool_use"
            ]
            if not results:
                return
            messages += [
                {"role": "assistant", "content": blocks},
                {"role": "user", "content": results},
            ]


def _openai_chat(sdk, model, stream):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": TASK}]
    while True:
        if stream:
            usage = {"include_usage": True}
            with sdk.chat.completions.stream(
                model=model, messages=messages, stream_options=usage
            ) as events:
                reply = events.get_final_completion()
        else:
            reply = sdk.chat.completions.create(model=model, messages=messages)
        messages.append(said := reply.choices[0].message)
        yield said.content or ""
        if not said.tool_calls:
            return
        for call in said.tool_calls:
            result = run_tool(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def _openai_responses(sdk, model, stream):
    """The server keeps the conversation, so a request holds the results and not their calls."""
    request = {"input": TASK}
    while request["input"]:
        got = sdk.responses.create(model=model, instructions="Be brief.", stream=stream, **request)
        reply = list(got)[-1].response if stream else got
        yield reply.output_text
        results = [
            {
                "type": "function_call_output",
                "call_id": one.call_id,
                "output": run_tool(one.name, json.loads(one.arguments)),
            }
            for one in reply.output
            if one.type == "function_call"
        ]
        request = {"input": results, "previous_response_id": reply.id}


def _ollama(server, model, stream):
    import ollama

    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": TASK}]
    sdk = ollama.Client(server.url)
    while True:
        got = sdk.chat(model, messages, stream=stream)
        said = [chunk.message for chunk in (got if stream else [got])]
        text = "".join(one.content for one in said)
        yield text
        calls = [call for one in said for call in one.tool_calls or ()]
        if not calls:
            return
        messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        for name, given in ((call.function.name, call.function.arguments) for call in calls):
            messages.append({"role": "tool", "tool_name": name, "content": run_tool(name, given)})


def _converse(server, model, stream):
    import boto3

    keys = {"aws_access_key_id": "fake", "aws_secret_access_key": KEY}
    sdk = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=server.url, **keys)
    messages = [{"role": "user", "content": [{"text": TASK}]}]
    request = {"modelId": model, "messages": messages, "system": [{"text": "Be brief."}]}
    while True:
        if stream:
            blocks = _blocks(sdk.converse_stream(**request)["stream"])
        else:
            blocks = sdk.converse(**request)["output"]["message"]["content"]
        yield "".join(block.get("text", "") for block in blocks)
        results = [
            {
                "toolUseId": call["toolUseId"],
                "content": [{"text": run_tool(call["name"], call["input"])}],
            }
            for call in (block["toolUse"] for block in blocks if "toolUse" in block)
        ]
        if not results:
            return
        messages.append({"role": "assistant", "content": blocks})
        messages.append({"role": "user", "content": [{"toolResult": one} for one in results]})


def _blocks(events):
    text, calls = "", []
    for event in events:
        match event:
            case {"contentBlockStart": {"start": {"toolUse": call}}}:
                calls.append({**call, "input": ""})
            case {"contentBlockDelta": {"delta": {"toolUse": {"input": piece}}}}:
                calls[-1]["input"] += piece
            case {"contentBlockDelta": {"delta": {"text": piece}}}:
                text += piece
    uses = [{"toolUse": {**call, "input": json.loads(call["input"])}} for call in calls]
    return [{"text": text}, *uses] if text else uses


def agent(name, server, *, stream=False):
    import anthropic

    from tests.support.llm_calls import client

    model, cloud = MODELS[name], {"base_url": server.url, "max_retries": 0}
    loops = {
        "gemini": lambda: _gemini(server, model, stream),
        "gemini-on-vertex": lambda: _gemini(server, model, stream, vertexai=True),
        "vertex-messages": lambda: _anthropic(
            anthropic.AnthropicVertex(region="global", project_id="p", access_token=KEY, **cloud),
            model,
            stream,
        ),
        "bedrock-messages": lambda: _anthropic(
            anthropic.AnthropicBedrock(aws_region="us-east-1", api_key=KEY, **cloud), model, stream
        ),
        "converse": lambda: _converse(server, model, stream),
        "ollama-chat": lambda: _ollama(server, model, stream),
        "messages": lambda: _anthropic(client(name, server, max_retries=0), model, stream),
        "chat": lambda: _openai_chat(client(name, server, max_retries=0), model, stream),
        "responses": lambda: _openai_responses(client(name, server, max_retries=0), model, stream),
    }
    return list(loops[name]())
