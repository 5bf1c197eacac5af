"""The loopback server's other formats: Gemini, Bedrock, Ollama and embeddings."""

import base64
import binascii
import json
import re
from urllib.parse import unquote

from tests.support.llm_server import Messages, pieces

VECTOR = [0.25, -0.5, 0.125]


class Gemini:
    error = (None, {"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}})

    @staticmethod
    def read(path, body):
        model = path.partition("/models/")[2].partition(":")[0]
        return {**body, "model": unquote(model), "stream": ":stream" in path}

    @staticmethod
    def body(reply, request, number):
        parts = [{"text": reply.text}] if reply.text else []
        parts += [{"functionCall": {"name": name, "args": args}} for name, args in reply.tool_calls]
        content = {"role": "model", "parts": parts}
        return {
            "candidates": [{"content": content, "index": 0, "finishReason": "STOP"}],
            "modelVersion": request["model"],
            "responseId": f"gemini-{number}",
            "usageMetadata": {
                "promptTokenCount": reply.input_tokens,
                "cachedContentTokenCount": reply.cached_tokens,
                "candidatesTokenCount": reply.output_tokens - 5,
                "thoughtsTokenCount": 5,
            },
        }

    @staticmethod
    def events(body, request):
        (candidate,) = body["candidates"]
        head = {key: body[key] for key in ("modelVersion", "responseId")}
        for part in candidate["content"]["parts"]:
            for piece in [{"text": text} for text in pieces(part.get("text", ""))] or [part]:
                content = {"role": "model", "parts": [piece]}
                yield None, {**head, "candidates": [{"content": content, "index": 0}]}
        last = {**candidate, "content": {"role": "model", "parts": [{"text": ""}]}}
        yield None, {**body, "candidates": [last]}


class MessagesOnVertex(Messages):
    read = Gemini.read


class Bedrock:
    content_type = "application/vnd.amazon.eventstream"
    error = ("throttlingException", {"message": "Overloaded"})

    @staticmethod
    def read(path, body):
        return {**body, "model": unquote(path.split("/")[2]), "stream": path.endswith("-stream")}

    @staticmethod
    def refusal(error):
        return {"message": error["message"]}

    @staticmethod
    def encode(name, data):
        sort = "exception" if name.endswith("Exception") else "event"
        headers = b""
        for key, value in ((":message-type", sort), (f":{sort}-type", name)):
            headers += bytes([len(key), *key.encode(), 7, 0, len(value), *value.encode()])
        payload = json.dumps({**data, "p": "abcdef"[: len(str(data)) % 6]}).encode()
        frame = b"".join(n.to_bytes(4, "big") for n in (len(headers + payload) + 16, len(headers)))
        frame += binascii.crc32(frame).to_bytes(4, "big") + headers + payload
        return frame + binascii.crc32(frame).to_bytes(4, "big")


class MessagesOnBedrock(Bedrock):
    body = Messages.body

    @staticmethod
    def events(body, request):
        for _, data in Messages.events(body, request):
            yield "chunk", {"bytes": base64.b64encode(json.dumps(data).encode()).decode()}


class Converse(Bedrock):
    @staticmethod
    def body(reply, request, number):
        content = [{"text": reply.text}] if reply.text else []
        content += [
            {"toolUse": {"toolUseId": f"tooluse_{number}_{index}", "name": name, "input": given}}
            for index, (name, given) in enumerate(reply.tool_calls)
        ]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if reply.tool_calls else "end_turn",
            "metrics": {"latencyMs": 5},
            "usage": {
                "inputTokens": reply.input_tokens - reply.cached_tokens,
                "cacheReadInputTokens": reply.cached_tokens,
                "outputTokens": reply.output_tokens,
                "totalTokens": reply.input_tokens + reply.output_tokens,
            },
        }

    @staticmethod
    def events(body, request):
        yield "messageStart", {"role": "assistant"}
        for index, block in enumerate(body["output"]["message"]["content"]):
            where = {"contentBlockIndex": index}
            deltas = [{"text": text} for text in pieces(block.get("text", ""))]
            if call := dict(block.get("toolUse", ())):
                texts = pieces(json.dumps(call.pop("input")))
                deltas = [{"toolUse": {"input": text}} for text in texts]
                yield "contentBlockStart", {**where, "start": {"toolUse": call}}
            for delta in deltas:
                yield "contentBlockDelta", {**where, "delta": delta}
            yield "contentBlockStop", where
        yield "messageStop", {"stopReason": body["stopReason"]}
        yield "metadata", {key: body[key] for key in ("usage", "metrics")}


class Ollama:
    content_type = "application/x-ndjson"
    error = (None, {"error": "Overloaded"})

    @staticmethod
    def read(path, body):
        return {"stream": True, **body}

    @staticmethod
    def refusal(error):
        return {"error": error["message"]}

    @staticmethod
    def encode(name, data):
        return json.dumps(data).encode() + b"\n"

    @staticmethod
    def body(reply, request, number):
        message = {"role": "assistant", "content": reply.text}
        if reply.tool_calls:
            calls = ({"name": name, "arguments": given} for name, given in reply.tool_calls)
            message["tool_calls"] = [{"function": call} for call in calls]
        return {
            "model": request["model"],
            "created_at": "2025-01-01T00:00:59Z",
            **({"message": message} if "messages" in request else {"response": reply.text}),
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": reply.input_tokens,
            "eval_count": reply.output_tokens,
        }

    @staticmethod
    def events(body, request):
        message = body.get("message", {})

        def said(text, **more):
            turn = {"role": "assistant", "content": text, **more}
            return {"message": turn} if message else {"response": text}

        lines = [said(text) for text in pieces(body.get("response") or message["content"])]
        lines += [said("", tool_calls=[call]) for call in message.get("tool_calls", ())]
        for number, line in enumerate(lines):
            when = f"2025-01-01T00:00:00.{number}Z"
            yield None, {"model": body["model"], "created_at": when, **line, "done": False}
        yield None, {**body, **said("")}


class Embeddings:
    @staticmethod
    def body(reply, request, number):
        usage = {"prompt_tokens": reply.input_tokens, "total_tokens": reply.input_tokens}
        data = [{"object": "embedding", "index": 0, "embedding": VECTOR}]
        return {"object": "list", "model": request["model"], "data": data, "usage": usage}


class GeminiEmbeddings:
    @staticmethod
    def body(reply, request, number):
        usage = {"promptTokenCount": reply.input_tokens}
        return {"embeddings": [{"values": VECTOR}], "usageMetadata": usage}


class OllamaEmbeddings:
    @staticmethod
    def body(reply, request, number):
        return {"embeddings": [VECTOR], "prompt_eval_count": reply.input_tokens}


_PATHS = {
    r":(streamG|g)enerateContent": Gemini,
    r":batchEmbedContents": GeminiEmbeddings,
    r":(streamR|r)awPredict": MessagesOnVertex,
    r"/converse(-stream)?": Converse,
    r"/invoke(-with-response-stream)?": MessagesOnBedrock,
    r"/api/(chat|generate)": Ollama,
    r"/api/embed": OllamaEmbeddings,
    r"/v1/embeddings": Embeddings,
}


def format_at(path):
    path = path.partition("?")[0]
    return next((wire for end, wire in _PATHS.items() if re.search(f"{end}$", path)), None)
