"""Who served a call, as `gen_ai.provider.name` calls them."""

from __future__ import annotations

import re

from sfa_logging._journal.model import RecordedSpan
from sfa_logging._llm.formats import WIRES

# Many providers speak another's format, so the host tells more than the format does.
_BY_HOST = {
    r".*\.(openai|cognitiveservices)\.azure\.(com|us|cn)": "azure.ai.openai",
    r".*\.(ai|inference\.ml)\.azure\.com": "azure.ai.inference",
    r"bedrock-.*\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r".*aiplatform(\.\w+\.rep)?\.googleapis\.com": "gcp.vertex_ai",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r".*\.ml\.cloud\.ibm\.com": "ibm.watsonx.ai",
    r"api\.anthropic\.com": "anthropic",
    r"api\.cerebras\.ai": "cerebras",
    r"api\.cohere\.(ai|com)": "cohere",
    r"api\.deepseek\.com": "deepseek",
    r"api\.fireworks\.ai": "fireworks",
    r"api\.groq\.com": "groq",
    r"(api|codestral)\.mistral\.ai": "mistral_ai",
    r"api\.moonshot\.(ai|cn)": "moonshot_ai",
    r"api\.perplexity\.ai": "perplexity",
    r"api\.together\.(ai|xyz)": "together",
    r"api\.x\.ai": "x_ai",
    r"openrouter\.ai": "openrouter",
    r"router\.huggingface\.co": "huggingface",
    r"ollama\.com": "ollama",
}
_BY_MODEL = {
    r"([\w-]+\.)?(anthropic|amazon|meta|mistral|cohere)\.": "aws.bedrock",
    r"gpt-|chatgpt-|o\d|text-embedding-3": "openai",
    r"claude": "anthropic",
    r"(models/)?gemini": "gcp.gen_ai",
    r"grok": "x_ai",
    r"deepseek": "deepseek",
    r"(mi[sx]|magis|code|dev)s?tral": "mistral_ai",
    r"command": "cohere",
}


def provider_name(call: RecordedSpan, host: str | None) -> str:
    """Go by the server, then by the format, and for a manual span by the model's name."""
    for pattern, name in _BY_HOST.items():
        if re.fullmatch(pattern, host or ""):
            return name
    url = str(call.attributes.get("url"))
    if "/openai/deployments/" in url:  # Azure, behind a gateway
        return "azure.ai.openai"
    wire = WIRES.get(str(call.attributes.get("api")))
    if wire:
        return wire.served_by(url)
    for pattern, name in _BY_MODEL.items():
        if re.match(pattern, call.name):
            return name
    return "unknown"
